"""Whether a fix is still needed, from its proofs on another state of upstream."""

from collections.abc import Sequence
from typing import Literal

from upstreamer.model.declared import as_declared
from upstreamer.model.verdicts import Judgement
from upstreamer.model.wording import counted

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


def finding(judgements: Sequence[Judgement]) -> tuple[Finding, str]:
    proofs = [each for each in judgements if each.validation.role == "proof"]
    if not proofs:
        return "unknown", "could not tell: the series has no proof"
    ran = [each for each in proofs if each.verdict != "skipped"] or proofs
    return min(map(_finding, ran), key=lambda each: _FIRST_WINS.index(each[0]))


def _finding(judgement: Judgement) -> tuple[Finding, str]:
    """A red run shows that this validation fails there, and not that upstream has no other fix."""
    name, (red, why) = judgement.validation.name, shows_the_bug(judgement)
    if red is None:
        return "unknown", f"could not tell from {name}: {why}"
    if not red:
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
