"""Where a series stands: which of its runs are current, and what they show.

This reads workspace files alone, so it works offline and needs neither git nor the cache.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
from msgspec import structs

from upstreamer.adapters.store.evidence import EvidenceStore
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.harness.protocol import ABSENT, source_digest
from upstreamer.model.environment import Needs
from upstreamer.model.evidence import Hashed, Inputs, Run
from upstreamer.model.rebase import Basis, Check
from upstreamer.model.series import Validation, as_recorded
from upstreamer.model.staleness import changes
from upstreamer.model.verdicts import Judgement, Result, judge, result_of

# `shows` and `stand_ins` are prose. The others are recorded by content, in other fields.
_NOT_SETTINGS = {"name", "shows", "stand_ins", "setup", *Needs.__struct_fields__}
_IMPORT_SETTINGS = ("import_path", "packages", "release_prefix", "build", "overlay")


@dataclass(frozen=True)
class Standing:
    validation: Validation
    judgement: Judgement | None  # of the current runs, or else of the last stale ones
    changed: list[str]  # since those stale runs
    pool: Sequence[Run] = ()  # the runs that were judged, skipped ones and all overrides included

    @property
    def current(self) -> Judgement | None:
        return None if self.changed else self.judgement


def inputs_of(workspace: Workspace, series: StoredSeries, validation: Validation) -> Inputs:
    settings = _plain(structs.replace(validation, script=validation.script_path))
    upstream = _plain(series.upstream)
    return Inputs(
        pin=series.settings.pin,
        diffs=tuple(Hashed(name, patch.diff.sha256) for name, patch in series.patches.items()),
        parents=tuple(Hashed(name, patch.diff.sha256) for name, patch in series.below.items()),
        setup=tuple(Hashed(name, series.setup[name].diff.sha256) for name in validation.setup),
        settings={key: value for key, value in settings.items() if key not in _NOT_SETTINGS},
        requirements=_plain(series.settings.needs(validation)),
        imports={key: upstream[key] for key in _IMPORT_SETTINGS if key in upstream},
        files=digests(workspace, filter(None, [validation.script_path])),
    )


def digests(workspace: Workspace, paths: Iterable[str]) -> dict[str, str]:
    """Of a folder, whose name ends in a slash, it is which Python files are in it."""
    found = {}
    for path in paths:
        if (file := workspace.root / path).is_file():
            found[path] = source_digest(file.read_bytes())
        elif path.endswith("/") and file.is_dir():
            names = sorted(os.fsencode(each.relative_to(file)) for each in file.rglob("*.py"))
            found[path] = source_digest(b"\0".join(names))
    return found


def basis_of(workspace: Workspace, series: StoredSeries, files: Mapping[str, str]) -> Basis:
    inputs = [inputs_of(workspace, series, each) for each in series.settings.validation]
    settings = msgspec.json.encode([inputs, series.settings.override], order="sorted")
    return Basis(source_digest(settings), dict(files))


def still_holds(workspace: Workspace, series: StoredSeries, basis: Basis) -> bool:
    now = {**dict.fromkeys(basis.files, ABSENT), **digests(workspace, basis.files)}
    return basis == basis_of(workspace, series, now)


def standings(
    workspace: Workspace, series: StoredSeries, runs: Sequence[Run] | None = None
) -> list[Standing]:
    """By the stored runs; or by these, oldest first."""
    runs = EvidenceStore(workspace, series.name).runs() if runs is None else runs
    asked = [(each, None) for each in series.settings.validation]
    return _standings(workspace, series, runs, asked)


def standings_of(workspace: Workspace, series: StoredSeries, made: Sequence[Run]) -> list[Standing]:
    """For each of these runs, that of its validation, judged by the runs with its overrides."""
    named = {each.name: each for each in series.settings.validation}
    runs = EvidenceStore(workspace, series.name).runs()
    return _standings(workspace, series, runs, [(named[run.validation], run) for run in made])


def _standings(
    workspace: Workspace,
    series: StoredSeries,
    runs: Sequence[Run],
    asked: Sequence[tuple[Validation, Run | None]],
) -> list[Standing]:
    now = inputs_now(workspace, series, runs)
    return [_standing(each, now[each.name], runs, made) for each, made in asked]


def inputs_now(
    workspace: Workspace, series: StoredSeries, runs: Sequence[Run]
) -> dict[str, Inputs]:
    """For each validation, what these runs must have recorded in order to be current."""
    files = digests(workspace, {path for run in runs for path in run.inputs.files})
    return {
        each.name: structs.replace(inputs_of(workspace, series, each), files=files)
        for each in series.settings.validation
    }


def setbacks(series: StoredSeries, runs: Sequence[Run], check: Check) -> list[Judgement]:
    """The bad verdicts of a check that found the patches needed, which one good proof decides."""
    if check.finding != "needed":
        return []
    onto = check.report.onto.identity
    there = [r for r in runs if r.inputs.pin.identity == onto and r.finished <= check.checked]
    last = {run.validation: run for run in there if run.checking}
    # Not each run's own helpers: one that failed early recorded fewer than the others of its pool.
    files = check.basis.files if check.basis else {}
    found = (
        judge(each, _matching(there, _with_files(run.inputs, files)), run.overrides)
        for each in series.settings.validation
        if (run := last.get(each.name))
    )
    return [each for each in found if result_of([each]) == "failed"]


def _with_files(inputs: Inputs, more: Mapping[str, str]) -> Inputs:
    return structs.replace(inputs, files={**more, **inputs.files})


def current_result(found: Sequence[Standing]) -> Result | None:
    """None unless every validation has current evidence."""
    current = [each.current for each in found if each.current]
    return result_of(current) if len(current) == len(found) else None


def _standing(
    validation: Validation, now: Inputs, runs: Sequence[Run], made: Run | None
) -> Standing:
    # Whatever their name was, or renaming a validation would erase its failures.
    current = _matching(runs, now)
    # Earlier runs still stand, but a job that broke off must not pass on their credit.
    if made and made.broke_off and any(run.id == made.id for run in current):
        return Standing(validation, judge(validation, [made]), [], current)
    if current and not _only_seem_current(current, runs):
        # A plain run that was skipped here must not hide what another machine ran with overrides.
        chosen = made if made and (made.pairs or made.overrides) else None
        wanted = chosen.overrides if chosen and any(r.id == chosen.id for r in current) else None
        return Standing(validation, judge(validation, current, wanted), [], current)
    # A rebase's run is of this series only if the pin did move there.
    ours = (r for r in runs[::-1] if not r.checking or r.inputs.pin.identity == now.pin.identity)
    own = [run for run in ours if run.validation == validation.name]
    if not own:
        return Standing(validation, None, [])
    own = [run for run in own if not run.is_void] or own
    # A skipped run records no helpers, so by its inputs the real runs beside it would not count.
    real = (run for run in own if run.pairs and not changes(own[0].inputs, run.inputs))
    last = (own[0] if own[0].pairs else next(real, own[0])).inputs
    # Judged by the settings that those runs had, not by today's.
    as_then = as_recorded(validation.name, last.settings)
    alike = _matching(runs, last)
    return Standing(validation, judge(as_then, alike), changes(last, now), alike)


def _only_seem_current(current: Sequence[Run], runs: Sequence[Run]) -> bool:
    """A job that never got to import a helper outlives the real runs that an edit of that ends."""
    return all(run.is_void for run in current) and any(
        not run.is_void and not changes(current[-1].inputs, run.inputs) for run in runs
    )


def _matching(runs: Sequence[Run], inputs: Inputs) -> list[Run]:
    """Most runs share their inputs with others, so each kind is compared once."""
    kinds = [msgspec.json.encode(run.inputs) for run in runs]
    same = {
        kind
        for kind, run in dict(zip(kinds, runs, strict=True)).items()
        if not changes(run.inputs, inputs)
    }
    return [run for kind, run in zip(kinds, runs, strict=True) if kind in same]


def _plain(settings: msgspec.Struct) -> dict[str, Any]:
    """The values that differ from their defaults, as they read back from JSON."""
    defaults = _defaults(type(settings))
    chosen = {
        key: value for key, value in structs.asdict(settings).items() if value != defaults[key]
    }
    return msgspec.json.decode(msgspec.json.encode(chosen), type=dict[str, Any])


@cache
def _defaults(kind: type[msgspec.Struct]) -> dict[str, object]:
    return {
        field.name: field.default
        if field.default_factory is msgspec.NODEFAULT
        else field.default_factory()
        for field in structs.fields(kind)
    }
