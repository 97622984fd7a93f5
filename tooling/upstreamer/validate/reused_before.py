"""After an edit of the patches alone, takes the before side from an earlier run on this machine.

The after side then runs first, with that side's seed. The earlier side stands only in these cases:

    a guard holds                      nothing more runs
    a proof still fails, and alike     nothing more runs
    a proof passes                     the control runs, and fails just as the earlier side did

In any other case the before side of the run is a new one. So a change that no record shows, such
as an outage that has ended, is never blamed on the patches or credited to them.
"""

import dataclasses
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from upstreamer.base import files
from upstreamer.base.errors import IntegrityError
from upstreamer.evidence import control
from upstreamer.evidence.current import digests
from upstreamer.evidence.expected_failure import as_declared
from upstreamer.evidence.jobs import StagedRun
from upstreamer.evidence.run import Pair, Run, Side
from upstreamer.evidence.store import EvidenceStore
from upstreamer.evidence.verdicts import judge
from upstreamer.evidence.withheld import same_before_sealing
from upstreamer.harness.shared import variables
from upstreamer.harness.shared.digests import ABSENT
from upstreamer.harness.shared.job import CONTROL, Job
from upstreamer.harness.shared.reports import ForkAbandoned, Report, SideReport
from upstreamer.validate.collector import BeforeFacts, Collector
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.job import RunPlan
from upstreamer.validate.opening import SET_BY_SHELLS
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Validation

_MEMO = ".before-side.json"  # in a run's local folder, so it never reaches another machine


class _Memo(msgspec.Struct):
    circumstances: str
    facts: BeforeFacts


class Earlier(NamedTuple):
    seed: int
    run: Run
    facts: BeforeFacts
    folder: Path


def circumstances_of(staged: StagedRun, plan: RunPlan, job: Job, python: Interpreter) -> str:
    """A hash of all that a before side depends on, but for its seed and the files that it reads."""
    run = staged.run
    inherited = sorted(
        pair for pair in variables.from_command().items() if pair[0] not in SET_BY_SHELLS
    )
    return files.short_hash(
        (staged.trees.get("before"), replace(run.inputs, diffs=()), run.overrides, plan.validation),
        # What the harness watches on the before side follows from the patches.
        (job.changed, job.packages, sorted(staged.absent.get("before", ())), staged.lent_tests),
        (python, inherited, plan.launcher, job.workspace),
        (run.hardware, os.uname(), run.versions, run.rules),
    )


def write_memo(circumstances: str, collector: Collector) -> None:
    memo = _Memo(circumstances, collector.before)
    (collector.logs / _MEMO).write_bytes(msgspec.json.encode(memo))


def find_earlier(workspace: Workspace, staged: StagedRun, circumstances: str) -> Earlier | None:
    """The last run in the same circumstances, if its before side can stand for a new one."""
    run, validation = staged.run, staged.validation
    if any(figure.is_measurement or validation.role != "guard" for figure in validation.figure):
        return None
    store = EvidenceStore(workspace, run.series)
    runs = [other for other in store.runs() if other.pairs]
    if any(_is_repeated_by(other, run) for other in runs):
        return None
    alike = {
        other.id: memo.facts
        for other in runs
        if (memo := _read_memo(store.folder / other.id))
        and memo.circumstances == circumstances
        and _reads_the_same_files(workspace, other)
    }
    if not alike:
        return None
    pairs = [pair for other in runs if other.id in alike for pair in other.pairs]
    befores = [side for pair in pairs for side in (pair.before, pair.control) if side]
    run_id, facts = alike.popitem()
    if (
        not _are_steady(validation, befores)
        or facts.workspace_was_written
        or facts.added_names not in (None, staged.added_names)
    ):
        return None
    with suppress(IntegrityError):
        earlier = store.read_local(run_id)
        seed = earlier.pairs[0].seed
        if seed is not None and earlier.launcher == run.launcher:  # unless forking failed
            for log in earlier.pairs[0].before.logs:
                store.read_log(earlier, log)
            return Earlier(seed, earlier, facts, store.folder / run_id)
    return None


class ReusedBefore:
    """Passes a job's reports on to the collector, and tells the harness which side to run next."""

    def __init__(self, earlier: Earlier, job: Job, staged: StagedRun, collector: Collector) -> None:
        self._job, self._staged, self._collector = job, staged, collector
        self._earlier, self._before, self._stands = earlier.run, earlier.run.pairs[0].before, True
        # With logs of its own, the new run outlives the earlier one.
        shutil.copytree(earlier.folder / "before", collector.logs / "before")
        collector.adopt_before(self._before, earlier.facts, earlier.run.inputs.files)
        job.seeds, job.begins_with_after = list(staged.seeds), True

    def add(self, report: Report) -> None:
        collector, validation = self._collector, self._staged.validation
        if isinstance(report, ForkAbandoned):  # then the whole pair runs, as usual
            self._give_up()
        if not (self._stands and isinstance(report, SideReport)):
            collector.add(report)
        elif report.side == CONTROL:
            if not _agree(validation, self._before, collector.read(report)):
                # No control follows, since only a failure on both sides of a pass can confirm it.
                self._give_up()
                files.remove(collector.logs / CONTROL)
                report = dataclasses.replace(report, side="before")
            collector.add(report)
        else:
            collector.add(report)
            if (name := self._next_side(collector.side("after"))) == "before":
                self._give_up()
            files.write_atomic(Path(self._job.next_side), name.encode())

    def disclosed(self, run: Run) -> Run:
        """The run, which now says where its before side came from."""
        earlier = self._earlier
        if not self._stands:
            note = "an earlier before side could not be reused after all, so a new one was run"
            return replace(run, notes=(*run.notes, note))
        origin = earlier.before_from or earlier.id
        note = (
            f"the before side was reused from the run {origin}, on the same machine, "
            "since only the patches had changed"
        )
        places = {**earlier.places, **run.places}
        return replace(run, before_from=origin, notes=(*run.notes, note), places=places)

    def _next_side(self, after: Side) -> str:
        """Empty if the pair is complete."""
        validation, before = self._staged.validation, self._before
        if validation.role == "proof" and after.status == "passed":
            return CONTROL
        run = replace(self._staged.run, pairs=(Pair(before, after),))
        verdict = judge(validation, [run]).verdict
        still_fails = verdict == "still-failing" and control.is_alike(validation, before, after)
        return "" if verdict == "holds" or still_fails else "before"

    def _give_up(self) -> None:
        if self._stands:
            self._stands = False
            self._collector.forget_before()
            files.remove(self._collector.logs / "before")


def _read_memo(folder: Path) -> _Memo | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _MEMO).read_bytes(), type=_Memo)
    return None


def _is_repeated_by(earlier: Run, run: Run) -> bool:
    """Whoever runs the same patches again wants more evidence."""
    diffs, others = ([diff.sha256 for diff in each.inputs.diffs] for each in (earlier, run))
    has_same_overrides = same_before_sealing(earlier.overrides, run.overrides)
    return earlier.validation == run.validation and diffs == others and has_same_overrides


def _reads_the_same_files(workspace: Workspace, run: Run) -> bool:
    now = digests(workspace, run.inputs.files)
    return all(now.get(path, ABSENT) == digest for path, digest in run.inputs.files.items())


def _are_steady(validation: Validation, befores: Sequence[Side]) -> bool:
    """Whether they all did the same, and that is what their role asks of them."""
    first = befores[0]
    if validation.role == "guard":
        return all(side.status == "passed" and _tests(side) == _tests(first) for side in befores)
    is_expected = as_declared(validation, first) and first.status == "failed"
    return is_expected and all(_agree(validation, first, side) for side in befores)


def _agree(validation: Validation, failed: Side, other: Side) -> bool:
    fails_alike = other.status == "failed" and control.is_alike(validation, failed, other)
    return fails_alike and _tests(failed) == _tests(other)


def _tests(side: Side) -> dict[str, str]:
    return {case.name: case.outcome for case in side.tests}
