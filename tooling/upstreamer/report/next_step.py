"""What to do next with a series. The first rule that has an answer decides.

A command has no placeholder, so it runs as printed. Where the work is the user's own, such as
mending a patch, the reason says so, and the command is the one that goes with that work.
"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass

from upstreamer.base.names import COMMIT_ID
from upstreamer.evidence.verdicts import result_of
from upstreamer.report.status import SeriesStatus, series_status
from upstreamer.workspace.paths import Workspace, is_local_path


@dataclass(frozen=True)
class NextStep:
    command: str | None  # None once nothing is left to do
    why: str


def next_step(workspace: Workspace, status: SeriesStatus) -> NextStep:
    blocker = status.check and not status.rebasing and status.check.report.blocked_by
    if blocker and workspace.series_file(blocker).exists():
        below = series_status(workspace, blocker)
        if step := _waiting(below) or _upstream_moved(below):
            return NextStep(step.command, f"it waits for {blocker}: {step.why}")
    return next(filter(None, (rule(status) for rule in _RULES)), None) or _to_send(status)


def _step(why: str, *arguments: str) -> NextStep:
    return NextStep(shlex.join(["upstreamer", *arguments]), why)


def _rebase(status: SeriesStatus, why: str, *options: str) -> NextStep:
    """To where the last check went."""
    asked = status.check and status.check.asked_for
    return _step(why, "rebase", status.series.name, *(("--onto", asked) if asked else ()), *options)


def _waiting(status: SeriesStatus) -> NextStep | None:
    name = status.series.name
    if status.rebasing:
        why = "first resolve the conflict in its checkout, and `git add` the files"
        return _step(why, "rebase", name, "--continue")
    if status.jobs:
        return _step("a job's results are not stored yet", "collect", name, "--wait")
    return None


def _retired(status: SeriesStatus) -> NextStep | None:
    name, settings = status.series.name, status.series.settings
    report = status.check and status.check.report
    if settings.state != "landed":
        return None if settings.state == "active" else NextStep(None, f"it is {settings.state}")
    if status.is_taken_back:
        return _rebase(status, "upstream took it back, so it must be active again")
    if status.check and status.check.still_failed_on:
        return _rebase(status, "a proof fails although it has landed", "--validate")
    if settings.released_in:
        return NextStep(None, f"drop the patch from {settings.released_in} on")
    if report and report.released_in:
        return _rebase(status, f"{report.released_in} holds it, so the watch can end")
    if settings.landed_in is None and not (report and report.landed_in):
        why = "it was retired by hand, and no search has found it upstream yet"
        return _step(why, "rebase", status.series.upstream_name, "--check")
    options = ("--check", "--validate") if report and report.edited_in else ("--check",)
    return _step("keep the patch until a release holds it", "rebase", name, *options)


def _patches_missing(status: SeriesStatus) -> NextStep | None:
    name, link = status.series.name, status.link
    if link and link.state == "changed":
        again = ("backport", link.original, "--as", name)
        if not link.is_edited:
            return _step("it lacks what its original has now", *again)
        why = (
            "both it and its original have changed: port that by hand, export, and run "
            f"`{_step('', *again).command} --use copy`"
        )
        return _step(why, "apply", name)
    if not status.series.patches:
        return _step("it has no patch: commit one in the checkout, and export it", "apply", name)
    return None


def _upstream_moved(status: SeriesStatus) -> NextStep | None:
    if (check := status.check) is None:
        return None
    report, onto = check.report, check.report.onto.label
    if report.outcome == "edited" and check.finding not in (None, "not-needed"):
        return _rebase(status, "upstream edited it, and the bug may be back", "--reapply")
    if report.outcome == "edited":
        return _rebase(status, "upstream edited it: is it still needed?", "--validate")
    if report.outcome == "landed" and check.still_failed_on:
        return _rebase(status, f"{onto} has it, but a proof failed there", "--validate")
    if report.outcome == "landed":
        return _rebase(status, f"{onto} has it, so it can be retired")
    if check.finding == "not-needed":
        why = f"{onto} passes its proofs without it"
        return _step(why, "retire", status.series.name, "--as", "superseded", "--reason", why)
    if report.outcome == "conflict":
        return _rebase(status, f"it conflicts with {onto}")
    if report.outcome == "partly-landed":
        return _rebase(status, f"{onto} has some of its patches")
    if report.onto.identity == report.pin.identity:
        return None
    if report.taken_back_in:
        return _rebase(status, "upstream took it back")
    if check.finding == "no-longer-fixes" or status.setbacks:
        return _rebase(status, f"it no longer works on {onto}: move it there, and mend it")
    return None


def _not_proven(status: SeriesStatus) -> NextStep | None:
    name = status.series.name
    if not any(standing.validation.role == "proof" for standing in status.standings):
        why = f"it has no proof: first add a [[validation]] to patches/{name}/series.toml"
        return None if status.series.settings.pull_request else _step(why, "run", name)
    for judged in filter(None, (standing.current for standing in status.standings)):
        which = judged.validation.name
        if judged.environment_fault:
            return _step(f"first mend the environment that {which} needs", "run", name)
        if result_of([judged]) == "failed":
            if judged.repeats_needed:
                repeat = ("--repeat", str(judged.repeats_needed))
                return _step(f"{which} has run too few times to tell", "run", name, *repeat)
            side = () if judged.after.failed else ("--before",)
            why = f"{which} is {judged.verdict}: mend the patches or the validation"
            return _step(why, "try", name, "--validation", which, *side)
    if status.result is None:
        why = "its evidence is stale" if status.is_stale else "it is not validated"
        return _step(why, "run", name)
    return None


def _pull_request(status: SeriesStatus) -> NextStep | None:
    name, pull = status.series.name, status.pull
    if pull is None:
        if status.series.settings.pull_request:
            return _step("its pull request's state is not known here", "status", name, "--sync")
        return None
    if pull.state == "merged" or pull.landed_in:
        why = "upstream took its pull request; if that was altered, `retire` it yourself"
        return _step(why, "rebase", name)
    if pull.state == "closed":
        why = "its pull request was closed"
        return _step(f"{why}: reopen it, or give up", "retire", name, "--as", "withdrawn")
    if status.is_ahead_of_pull and status.result == "proven":
        return _step("its pull request has an older version", "publish", name)
    if any(review.state == "changes-requested" for review in pull.reviews):
        return _step("a reviewer asks for changes: make them in the checkout", "apply", name)
    return _step("its pull request waits for upstream", "status", name, "--sync")


def _to_send(status: SeriesStatus) -> NextStep:
    series, settings, upstream = status.series, status.series.settings, status.series.upstream
    if status.result != "proven":
        why = "no proof has run: this needs a machine that can run one"
        return _step(why, "run", series.name)
    is_on_line = settings.tracks and (
        "*" in settings.tracks or COMMIT_ID.fullmatch(settings.tracks)
    )
    if is_on_line or not upstream.git:
        why = "it is proven, and follows no branch that a pull request could go to"
        return _step(why, "combine", series.name, "--wheel", "dist")
    if settings.pin.file:
        onto = settings.tracks or upstream.pull_requests.base or "HEAD"
        why = "it is proven on a release, and a pull request needs a branch"
        return _step(why, "rebase", series.name, "--onto", onto, "--validate")
    if is_local_path(upstream.git) and not upstream.pull_requests.repository:
        return _step("it is proven, and upstream is on no forge", "describe", series.name)
    base = ("--base", settings.tracks) if settings.tracks and not settings.backport_of else ()
    return _step("it is proven, and has no pull request", "publish", series.name, *base)


_RULES: tuple[Callable[[SeriesStatus], NextStep | None], ...] = (
    _waiting,
    _retired,
    _patches_missing,
    _upstream_moved,
    _not_proven,
    _pull_request,
)
