"""Whether a fix is still needed, from its proofs on another state of upstream."""

from collections.abc import Callable, Sequence
from typing import Literal

from upstreamer.model import cases
from upstreamer.model.declared import as_declared
from upstreamer.model.evidence import Pair, Run
from upstreamer.model.series import Validation
from upstreamer.model.verdicts import Judgement
from upstreamer.model.wording import DIFFERS, counted

Finding = Literal["no-longer-fixes", "needed", "still-fails", "unknown", "not-needed"]
_FIRST_WINS: tuple[Finding, ...] = (
    "no-longer-fixes",
    "needed",
    "still-fails",
    "unknown",
    "not-needed",
)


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
    both = zip(at_pin.pairs, there.pairs, strict=False)
    pairs = [Pair(then.before, now.before) for then, now in both]
    hidden = [each for each in cases.compare(pairs) if each.change in ("hidden", "still-failing")]
    return f"{cases.naming(hidden)} is skipped, marked xfail or gone" if hidden else None


def finding(
    judgements: Sequence[Judgement], at_pin: Callable[[Validation], Run]
) -> tuple[Finding, str]:
    """`at_pin` runs a proof on the old pin, to learn which of its tests show the bug."""
    proofs = [each for each in judgements if each.validation.role == "proof"]
    if not proofs:
        return "unknown", "could not tell: the series has no proof"
    ran = [each for each in proofs if each.verdict != "skipped"] or proofs
    every = (_finding(each, at_pin) for each in ran)
    found, reason = min(every, key=lambda each: _FIRST_WINS.index(each[0]))
    skipped = [each.validation.name for each in proofs if each.verdict == "skipped"]
    if found == "not-needed" and skipped:
        reason += f"; {', '.join(skipped)} did not run, and may still need them"
    # `status` shows the reason alone, so it must hold all that limits it.
    limits = [each for proof in ran for each in proof.deviations]
    limits += [each for proof in ran for each in proof.notes if each.startswith(DIFFERS)]
    return found, "; ".join([reason, *dict.fromkeys(limits)])


def _finding(judgement: Judgement, at_pin: Callable[[Validation], Run]) -> tuple[Finding, str]:
    """A red run shows that this validation fails there, and not that upstream has no other fix."""
    name, (red, why) = judgement.validation.name, shows_the_bug(judgement)
    if red is None:
        return "unknown", f"could not tell from {name}: {why}"
    if not red:
        before = judgement.before
        if before.side.tests and (hidden := hidden_tests(at_pin(judgement.validation), before.run)):
            return "unknown", f"could not tell from {name}: {hidden}"
        runs = counted(judgement.before.total, "run")
        return "not-needed", f"{name} no longer fails without the patches, in {runs}"
    if judgement.after.side.status == "skipped":
        return "still-fails", f"{name} still fails; the patches were not tried"
    if judgement.verdict == "fixed":
        return "needed", f"{name} still fails, and the patches fix it"
    if judgement.verdict == "still-failing":
        return "no-longer-fixes", f"{name} still fails, and the patches no longer fix it"
    if judgement.verdict == "regressed":
        return "no-longer-fixes", f"{name} still fails, and {judgement.reason}"
    return "unknown", f"could not tell from {name}: {judgement.reason}"
