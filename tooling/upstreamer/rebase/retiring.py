"""Whether a series that upstream has taken is retired.

| Outcome  | Retired when                                                          |
|----------|-----------------------------------------------------------------------|
| `landed` | no proof fails there, and no earlier failure there is left unanswered |
| `edited` | `--validate` finds it not needed                                      |
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from upstreamer.base.errors import Exit
from upstreamer.evidence.rebase_report import RebaseCheck, RebaseReport
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.pin import Pin

if TYPE_CHECKING:  # slow to load, and most rebases run no validation
    from upstreamer.rebase.recheck import Recheck


@dataclass(frozen=True)
class Decision:
    retires: bool  # or it is retired already, and stays so
    still_failed_on: Pin | None  # to be remembered for the next rebase
    exit_code: Exit
    notes: tuple[str, ...] = ()


def decide(
    series: StoredSeries,
    report: RebaseReport,
    proof: "Recheck | None",
    earlier: RebaseCheck | None,
    *,
    asked: bool,
) -> Decision:
    """`asked` says that the user gave --validate, and so chose how the proofs run."""
    failed_on = earlier.still_failed_on if earlier else None
    is_needless = proof is not None and proof.finding == "not-needed"
    if proof and proof.fails:
        failed_on = report.onto
    elif is_needless and failed_on and (asked or failed_on.identity != report.onto.identity):
        failed_on = None

    if series.settings.state == "landed" and not (proof and proof.fails):
        return Decision(True, failed_on, Exit.GOOD)
    if report.outcome == "edited":
        return Decision(is_needless, failed_on, Exit.GOOD if is_needless else Exit.CONFLICT)
    if failed_on is None:
        return Decision(True, None, Exit.GOOD)
    note = (
        f"it is not retired, since a proof failed on {failed_on.label} although that has the "
        "change; `rebase --validate` tries again, and `retire` overrules it"
    )
    return Decision(False, failed_on, Exit.NEGATIVE, (note,))
