"""Whether the rest of a pair is worth running. In doubt it is, and the command decides."""

import filecmp
import os

from ..shared import events
from ..shared.job import Job
from ..shared.reports import SideReport


def cannot_count(before: SideReport, job: Job) -> bool:
    """Whether the before side says nothing of its tree, whatever the after side would do."""
    if before.of(events.Unlaunched) or not all(event.own for event in before.of(events.Imported)):
        return True
    outcomes = before.of(events.CaseOutcome)
    errors = [outcome.error for outcome in outcomes if outcome.error]
    errors += [end.error for end in before.of(events.Raised) if end.error.type != "SystemExit"]
    if not errors or any(event.outcome != "failed" for event in outcomes):
        return False
    if not _exited_badly(before) or any(error.type != "ModuleNotFoundError" for error in errors):
        return False
    # The patches may be what adds the module, or what does without it.
    missing = {error.message.partition("'")[2].rstrip("'").partition(".")[0] for error in errors}
    used = {*before.changed_files_opened, *(event.path for event in before.of(events.Loaded))}
    is_added = any(
        missing.intersection(path.removesuffix(".py").split("/")) for path in job.changed
    )
    return not is_added and all(_is_on_both_sides(path, job) for path in used)


def could_be_fixed(before: SideReport, after: SideReport) -> bool:
    """Whether a control could change the verdict."""
    failed_a_test = any(event.error for event in before.of(events.CaseOutcome))
    crashed = [*before.of(events.Raised), *before.of(events.ChildFailed)]
    return bool(_exited_badly(before) or failed_a_test or crashed) and not _exited_badly(after)


def _exited_badly(side: SideReport) -> bool:
    return any(rank.exit_code != 0 for launch in side.launches for rank in launch.ranks)


def _is_on_both_sides(path: str, job: Job) -> bool:
    """As a changed test is, which the before side borrows."""
    before, after = (os.path.join(side.tree, path) for side in job.sides)
    return all(map(os.path.isfile, (before, after))) and filecmp.cmp(before, after, shallow=False)
