"""Whether a fix is still needed, from its proofs on another state of upstream."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Literal, get_args

from upstreamer.evidence import cases, significance
from upstreamer.evidence.expected_failure import as_declared
from upstreamer.evidence.pools import possible_pools
from upstreamer.evidence.run import Pair, Run
from upstreamer.evidence.verdicts import Judgement, judge
from upstreamer.evidence.wording import DIFFERS, counted
from upstreamer.workspace.settings import Validation

Finding = Literal["no-longer-fixes", "needed", "still-fails", "unknown", "not-needed"]
_FIRST_WINS = get_args(Finding)


def shows_the_bug(judgement: Judgement) -> tuple[bool | None, str]:
    """Whether the before side fails as declared, or None with the reason that it cannot say."""
    before = judgement.before
    if judgement.verdict == "skipped":
        return None, f"it {judgement.reason}"
    cause = before.side.cause.message.strip().partition("\n")[0][:300] if before.side.cause else ""
    if before.side.status == "error":
        return None, cause
    if before.failed and not as_declared(judgement.validation, before.side):
        return None, f"it fails in another way: {cause}"
    return bool(before.failed), cause


def hidden_tests(at_pin: Run, there: Run) -> str | None:
    """Why a green run is no fix: a test that failed at the pin has not passed in it."""
    pairs = [Pair(then.before, there.pairs[-1].before) for then in at_pin.pairs]
    hidden = [test for test in cases.compare(pairs) if test.change in ("hidden", "still-failing")]
    return f"{cases.naming(hidden)} is skipped, marked xfail or gone" if hidden else None


def known_repeats(proof: Validation, stored: Sequence[Run]) -> int:
    """How many runs it takes to see the bug, by the largest pool of evidence that shows it.

    Stale evidence counts too, since a race is as rare after a rebase as it was before.
    """
    own = [run for run in stored if run.validation == proof.name]
    tallies = [judge(proof, sorted(pool, key=own.index)).before for pool in possible_pools(own)]
    largest = max(
        (tally for tally in tallies if tally.failed), key=attrgetter("total"), default=None
    )
    return significance.runs_to_show(largest.failed, largest.total) if largest else 1


def finding(
    judgements: Sequence[Judgement], at_pin: Mapping[str, Judgement | str]
) -> tuple[Finding, str]:
    """`at_pin` has, for each proof that passes here, what it does on the old pin, or why it
    could not be run there."""
    proofs = [proof for proof in judgements if proof.validation.role == "proof"]
    if not proofs:
        return "unknown", "could not tell: the series has no proof"
    ran = [proof for proof in proofs if proof.verdict != "skipped"] or proofs
    every = (_finding(proof, at_pin) for proof in ran)
    decisive, reason = min(every, key=lambda answer: _FIRST_WINS.index(answer[0]))
    skipped = [proof.validation.name for proof in proofs if proof.verdict == "skipped"]
    if decisive == "not-needed" and skipped:
        reason += f"; {', '.join(skipped)} did not run, and may still need them"
    # `status` shows the reason alone, so it must hold all that limits it.
    limits = [deviation for proof in ran for deviation in proof.deviations]
    limits += [note for proof in ran for note in proof.notes if note.startswith(DIFFERS)]
    return decisive, "; ".join([reason, *dict.fromkeys(limits)])


def _finding(judgement: Judgement, at_pin: Mapping[str, Judgement | str]) -> tuple[Finding, str]:
    """A red run shows that this validation fails there, and not that upstream has no other fix."""
    name, (red, why) = judgement.validation.name, shows_the_bug(judgement)
    if red is None:
        return "unknown", f"could not tell from {name}: {why}"
    if not red:
        return _passing(judgement, at_pin[name])
    if judgement.after.side.status == "skipped":
        return "still-fails", f"{name} still fails; the patches were not tried"
    if judgement.verdict == "fixed":
        return "needed", f"{name} still fails, and the patches fix it"
    if judgement.verdict == "still-failing":
        return "no-longer-fixes", f"{name} still fails, and the patches no longer fix it"
    if judgement.verdict == "regressed":
        return "no-longer-fixes", f"{name} still fails, and {judgement.reason}"
    return "unknown", f"could not tell from {name}: {judgement.reason}"


def _passing(there: Judgement, at_pin: Judgement | str) -> tuple[Finding, str]:
    """A green run says something only on a machine that can show the bug."""
    name = there.validation.name
    doubt = f"could not tell from {name}"
    red, why = (None, at_pin) if isinstance(at_pin, str) else shows_the_bug(at_pin)
    if red is None or isinstance(at_pin, str):
        return "unknown", f"{doubt}: it passes, but cannot show the bug on the old pin: {why}"
    if not red:
        runs = counted(at_pin.before.total, "run")
        return "unknown", f"{doubt}: on this machine it passes on the old pin too, in {runs}"
    if hidden := hidden_tests(at_pin.before.run, there.before.run):
        return "unknown", f"{doubt}: {hidden}"
    return "not-needed", (
        f"{name} no longer fails without the patches, in {counted(there.before.total, 'run')}; "
        f"on the old pin it fails in {at_pin.before.failed} of {at_pin.before.total}"
    )
