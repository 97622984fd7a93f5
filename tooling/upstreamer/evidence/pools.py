"""Which runs are judged together.

A pool is all runs that have the same inputs, whichever machine made them and whatever the
validation was called then. So neither running again nor renaming erases a failure.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import structs

from upstreamer.evidence.run import Inputs, Run
from upstreamer.evidence.staleness import changes
from upstreamer.evidence.withheld import same_before_sealing
from upstreamer.workspace.needs import NIGHTLY, is_nightly


@dataclass(frozen=True)
class Pool:
    runs: Sequence[Run]  # oldest first, skipped ones too
    overrides: Mapping[str, Any]  # the runs that have these decide the verdict
    changed: list[str] = field(default_factory=list)  # what makes it stale; empty if it is current

    @classmethod
    def of(cls, runs: Sequence[Run], changed: Sequence[str] = ()) -> "Pool":
        """Runs with no override decide, so that no override can hide a failure. Where none of
        those ran, the overrides of the latest run decide."""
        real = [run for run in _without_void(runs) if run.pairs]
        has_plain = any(not run.overrides for run in real)
        latest = (real or _without_void(runs))[-1]
        return cls(runs, {} if has_plain else latest.overrides, list(changed))

    @property
    def deciding_runs(self) -> list[Run]:
        """Of runs on nightly torch, only the last one's version: a bug comes and goes with it."""
        runs = self._with_these_overrides
        last = next(filter(None, map(_nightly_of, reversed(runs))), None)
        return [run for run in runs if _nightly_of(run) in (None, last)]

    @property
    def earlier_nightlies(self) -> dict[str, "Pool"]:
        """The runs that a later nightly has put aside, by their torch, oldest first."""
        by_version: dict[str, list[Run]] = {}
        for run in self._with_these_overrides:
            if version := _nightly_of(run):
                by_version[version] = [*by_version.pop(version, []), run]
        earlier = list(by_version.items())[:-1]
        return {version: Pool(runs, self.overrides) for version, runs in earlier}

    @property
    def _with_these_overrides(self) -> list[Run]:
        return _without_void(
            [run for run in self.runs if same_before_sealing(run.overrides, self.overrides)]
        )

    @property
    def others(self) -> list["Pool"]:
        """The same pool as each other set of overrides would decide it."""
        known = [self.overrides]
        for run in _without_void(self.runs):
            if run.pairs and not any(same_before_sealing(run.overrides, seen) for seen in known):
                known.append(run.overrides)
        return [Pool(self.runs, overrides) for overrides in known[1:]]


def choose_pool(
    validation: str, now: Inputs, runs: Sequence[Run], just_made: Run | None = None
) -> Pool | None:
    """The pool that a validation is judged by, or None if it has never run.

    `now` are its inputs in the workspace, and `runs` are all of its series', oldest first.
    `just_made` is the run that the command is reporting on. The first rule that fits decides.
    """
    current = with_inputs(runs, now)
    if just_made and any(run.id == just_made.id for run in current):
        # 1. A job that broke off is reported alone. It must not pass on earlier runs' credit.
        if just_made.broke_off:
            return Pool.of([just_made])
        # 2. A command reports on the overrides that it was given. One that had none, and ran
        # nothing, must not hide what another machine ran with some.
        if just_made.pairs or just_made.overrides:
            return Pool(current, just_made.overrides)
    # 3. Otherwise the current runs.
    if current and not _are_current_by_accident(current, runs):
        return Pool.of(current)
    # 4. With none of those, the stale pool of the validation's last run. A run for a rebase counts
    # only if the pin then moved there.
    own = [
        run
        for run in runs
        if run.validation == validation
        and (not run.checking or run.inputs.pin.identity == now.pin.identity)
    ]
    if not own:
        return None
    last = _last_inputs(_without_void(own))
    return Pool.of(with_inputs(runs, last), changes(last, now))


def with_inputs(runs: Sequence[Run], inputs: Inputs) -> list[Run]:
    """The runs that would be current if the workspace had these inputs."""
    # Most runs share their inputs with others, so each set of inputs is compared only once.
    keys = [msgspec.json.encode(run.inputs) for run in runs]
    examples = dict(zip(keys, runs, strict=True))
    matching = {key for key, run in examples.items() if not changes(run.inputs, inputs)}
    return [run for key, run in zip(keys, runs, strict=True) if key in matching]


def _nightly_of(run: Run) -> str | None:
    """The version that ran, if the run asked for the nightly. Its builds count as one."""
    given = run.overrides.get("with", ())
    asked = run.inputs.requirements.get("torch") == NIGHTLY or any(map(is_nightly, given))
    version = run.versions.get("torch") if asked and run.pairs else None
    return version and version.partition("+")[0]


def _without_void(runs: Sequence[Run]) -> list[Run]:
    """A job that was ended from outside says nothing of the code, so any other run says more."""
    return [run for run in runs if not run.is_void] or list(runs)


def _are_current_by_accident(current: Sequence[Run], runs: Sequence[Run]) -> bool:
    """A cancelled job recorded no helpers, so it stays current when an edit of one has made the
    real runs stale. The user must see those, and not the cancelled job."""
    return all(run.is_void for run in current) and any(
        not run.is_void and not changes(current[-1].inputs, run.inputs) for run in runs
    )


def _last_inputs(runs: Sequence[Run]) -> Inputs:
    """A skipped run records no helpers, so a real run that agrees with it has the fuller inputs."""
    last = runs[-1]
    real = (run for run in reversed(runs) if run.pairs and not changes(last.inputs, run.inputs))
    return next(real, last).inputs


def possible_pools(runs: Sequence[Run]) -> list[list[Run]]:
    """Groups of the runs, such that no state of the workspace pools real runs from two of them.

    Runs may record different helpers, as when one failed before an import. So a run joins every
    group in which one run could be current together with it.
    """
    groups: list[list[Run]] = []
    for run in (run for run in runs if run.pairs):
        joined, apart = [run], []
        for group in groups:
            same_settings = not changes(structs.replace(run.inputs, files={}), group[0].inputs)
            if same_settings and any(_agree_on_files(run, other) for other in group):
                joined += group
            else:
                apart.append(group)
        groups = [*apart, joined]
    return groups + [[run] for run in runs if not run.pairs]


def _agree_on_files(run: Run, other: Run) -> bool:
    theirs = other.inputs.files
    return all(theirs.get(path, digest) == digest for path, digest in run.inputs.files.items())
