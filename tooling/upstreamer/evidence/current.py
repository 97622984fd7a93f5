"""Where a series stands: which of its runs are current, and what they show.

This reads workspace files alone, so it works offline and needs neither git nor the cache.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import msgspec
from msgspec import structs

from upstreamer.evidence.pools import Pool, choose_pool, with_inputs
from upstreamer.evidence.rebase_report import FindingInputs, RebaseCheck
from upstreamer.evidence.run import Hashed, Inputs, Run
from upstreamer.evidence.staleness import absent_here, changes
from upstreamer.evidence.store import EvidenceStore, oldest_first
from upstreamer.evidence.verdicts import Judgement, Result, headline, judge_pool, result_of
from upstreamer.harness.shared.digests import ABSENT, digest_of, source_digest
from upstreamer.patches.patch import Patch
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Validation, as_recorded

# `shows` and `stand_ins` are prose. The others are recorded by content, in other fields.
_NOT_SETTINGS = {"name", "shows", "stand_ins", "setup", *Needs.__struct_fields__}
_IMPORT_SETTINGS = ("import_path", "packages", "release_prefix", "build", "overlay")


def inputs_of(workspace: Workspace, series: StoredSeries, validation: Validation) -> Inputs:
    """What a run of this validation would record, as far as that is known before it runs."""
    settings = _non_defaults(structs.replace(validation, script=validation.script_path))
    upstream = _non_defaults(series.upstream)
    return Inputs(
        pin=series.settings.pin,
        diffs=_hashed(series.patches),
        parents=_hashed(series.below),
        setup=tuple(Hashed(name, series.setup[name].diff.sha256) for name in validation.setup),
        settings={key: value for key, value in settings.items() if key not in _NOT_SETTINGS},
        requirements=_non_defaults(series.settings.needs(validation)),
        imports={key: upstream[key] for key in _IMPORT_SETTINGS if key in upstream},
        files=digests(workspace, filter(None, [validation.script_path])),
    )


def inputs_now(
    workspace: Workspace, series: StoredSeries, recorded: Iterable[Inputs]
) -> dict[str, Inputs]:
    """Each validation's inputs, by its name, with every file that `recorded` can be compared on."""
    files = digests(workspace, {path for inputs in recorded for path in inputs.files})
    return {
        validation.name: structs.replace(inputs_of(workspace, series, validation), files=files)
        for validation in series.settings.validation
    }


def digests(workspace: Workspace, paths: Iterable[str]) -> dict[str, str]:
    """The hash of each of these files that exists."""
    by_path = {path: digest_of(os.path.join(workspace.root, path)) for path in paths}
    return {path: digest for path, digest in by_path.items() if digest}


def changes_since(
    workspace: Workspace,
    series: StoredSeries,
    was: Sequence[tuple[str, Inputs]],
    *,
    is_partial: bool = False,
) -> list[str]:
    """How a series has changed since `was` listed the name and inputs of its validations.

    A partial list leaves some out on purpose, so those were not added since.
    """
    now = inputs_now(workspace, series, (inputs for _, inputs in was))
    listed = {name for name, _ in was}
    if differing := listed - {*now} if is_partial else listed ^ {*now}:
        name = min(differing)
        return [f"the validation {name} was {'added' if name in now else 'removed'}"]
    return [change for name, inputs in was for change in changes(inputs, now[name])]


def _hashed(patches: Mapping[str, Patch]) -> tuple[Hashed, ...]:
    return tuple(Hashed(name, patch.diff.sha256) for name, patch in patches.items())


def _non_defaults(settings: msgspec.Struct) -> dict[str, Any]:
    """The values that differ from their defaults, as they read back from JSON."""
    defaults = _defaults(type(settings))
    values = dict(zip(settings.__struct_encode_fields__, structs.astuple(settings), strict=True))
    chosen = {key: value for key, value in values.items() if value != defaults[key]}
    return msgspec.json.decode(msgspec.json.encode(chosen), type=dict[str, Any])


@cache
def _defaults(kind: type[msgspec.Struct]) -> dict[str, object]:
    return {
        field.encode_name: field.default
        if field.default_factory is msgspec.NODEFAULT
        else field.default_factory()
        for field in structs.fields(kind)
    }


def basis_of(workspace: Workspace, series: StoredSeries, files: Mapping[str, str]) -> FindingInputs:
    """What a finding of `rebase --validate` rests on, given the files that its runs read."""
    inputs = [inputs_of(workspace, series, validation) for validation in series.settings.validation]
    settings = msgspec.json.encode([inputs, series.settings.override], order="sorted")
    return FindingInputs(source_digest(settings), dict(files))


def still_holds(workspace: Workspace, series: StoredSeries, basis: FindingInputs) -> bool:
    now = {**dict.fromkeys(basis.files, ABSENT), **digests(workspace, basis.files)}
    return basis == basis_of(workspace, series, now)


@dataclass(frozen=True)
class Standing:
    validation: Validation
    judgement: Judgement | None  # of the current runs, or else of the last stale ones
    changed: list[str]  # since those stale runs

    @property
    def current(self) -> Judgement | None:
        return None if self.changed else self.judgement


def standings(
    workspace: Workspace, series: StoredSeries, runs: Sequence[Run] | None = None
) -> list[Standing]:
    """Each validation's standing, by the stored runs or else by `runs`, oldest first."""
    runs = EvidenceStore(workspace, series.name).runs() if runs is None else runs
    now = inputs_now(workspace, series, (run.inputs for run in runs))
    validations = series.settings.validation
    return [_standing(validation, now[validation.name], runs) for validation in validations]


def standings_of(
    workspace: Workspace, series: StoredSeries, new_runs: Sequence[Run]
) -> list[Standing]:
    """For each run that a command has just made, the standing of the pool that it joined."""
    by_name = {validation.name: validation for validation in series.settings.validation}
    # Their whole records tell the user more, and a repeated skip is not among the stored runs.
    whole = {run.id: run for run in new_runs}
    earlier = [run for run in EvidenceStore(workspace, series.name).runs() if run.id not in whole]
    runs = oldest_first([*earlier, *whole.values()])
    now = inputs_now(workspace, series, (run.inputs for run in runs))
    return [_standing(by_name[run.validation], now[run.validation], runs, run) for run in new_runs]


def _standing(
    validation: Validation, now: Inputs, runs: Sequence[Run], just_made: Run | None = None
) -> Standing:
    if (pool := choose_pool(validation.name, now, runs, just_made)) is None:
        return Standing(validation, None, [])
    if pool.changed:  # judged by the settings that those runs had, and not by today's
        as_it_was = as_recorded(validation.name, pool.runs[-1].inputs.settings)
        return Standing(validation, judge_pool(as_it_was, pool), pool.changed)
    judgement = judge_pool(validation, pool)
    absent = {path for run in judgement.runs for path in absent_here(run.inputs, now)}
    return Standing(validation, replace(judgement, absent_inputs=tuple(sorted(absent))), [])


def current_result(standings: Sequence[Standing]) -> Result | None:
    """The series' result, or None unless every validation has current evidence."""
    current = [standing.current for standing in standings if standing.current]
    return result_of(current) if len(current) == len(standings) else None


def current_headline(standings: Sequence[Standing]) -> str | None:
    """`current_result` in words, which also name any proof that was skipped."""
    current = [standing.current for standing in standings if standing.current]
    return headline(current) if len(current) == len(standings) else None


def setbacks(series: StoredSeries, runs: Sequence[Run], check: RebaseCheck) -> list[Judgement]:
    """The bad verdicts behind a finding of `needed`, for which one good proof is enough."""
    if check.finding != "needed":
        return []
    onto = check.report.onto.identity
    there = [r for r in runs if r.inputs.pin.identity == onto and r.finished <= check.checked]
    last = {run.validation: run for run in there if run.checking}
    judgements = []
    for validation in series.settings.validation:
        if run := last.get(validation.name):
            # A run that failed early recorded fewer helpers than the others of its pool.
            files = {**(check.basis.files if check.basis else {}), **run.inputs.files}
            pooled = with_inputs(there, structs.replace(run.inputs, files=files))
            judgements.append(judge_pool(validation, Pool(pooled, run.overrides)))
    return [judgement for judgement in judgements if result_of([judgement]) == "failed"]
