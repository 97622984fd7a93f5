"""What a report says. Every format is drawn from these, so that they cannot disagree."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from upstreamer.describe.facts import ValidationFacts
from upstreamer.evidence.verdicts import Result, Verdict
from upstreamer.report.collectives import Picture
from upstreamer.report.plots import Plot

# What most needs a maintainer comes first.
Standing = Literal[
    "error", "taken back", "failed", "stale", "not validated", "unproven", "proven", "retired"
]
Tone = Literal["good", "bad", "warn", "info", "plain"]
_TONES: dict[Tone, tuple[str, ...]] = {
    "good": ("proven", "fixed", "holds", "clean"),
    "warn": ("stale", "unproven", "partly-landed"),
    "info": ("landed",),
    "plain": ("skipped", "not run", "not validated", "retired", "superseded", "withdrawn"),
}
_BROKEN = {"regressed", "still-failing"}


def tone(word: str) -> Tone:
    """A word that is not known to be harmless is bad."""
    return next((name for name, words in _TONES.items() if word in words), "bad")


@dataclass(frozen=True)
class ValidationView:
    """One validation of a series."""

    name: str
    role: str
    facts: ValidationFacts | None = None  # None if it never ran
    changed: tuple[str, ...] = ()  # since the runs that `facts` tells of
    pin: str = ""  # of those runs
    finished: datetime | None = None
    seconds: float = 0.0
    overrides: str = ""  # as flags
    caveats: tuple[str, ...] = ()  # in a word or two each
    disclosures: tuple[str, ...] = ()  # the same in full, and the notes
    pictures: tuple[Picture | None, ...] = ()  # by side
    plots: tuple[Plot | None, ...] = ()  # by figure

    @property
    def word(self) -> str:
        """Never a verdict, unless that is current."""
        if self.facts is None:
            return "not run"
        return "stale" if self.changed else self.facts.verdict

    @property
    def device(self) -> str:
        """What a current verdict ran on, since a validation's name can suggest anything."""
        if self.facts is None or self.changed or not self.facts.ran_on:
            return ""
        return self.facts.device_labels

    @property
    def why(self) -> str:
        if self.facts is None:
            return "there is no evidence yet"
        if self.changed:
            return f"was {self.facts.verdict}, but {'; '.join(self.changed)}"
        return self.facts.reason


@dataclass(frozen=True)
class RebaseView:
    """The last `rebase --check`."""

    outcome: str
    onto: str
    checked: datetime
    summary: str
    details: tuple[str, ...]
    finding: str | None
    reason: str | None
    setbacks: tuple[Verdict, ...] = ()
    is_taken_back: bool = False

    @property
    def tone(self) -> Tone:
        """Patches that apply cleanly may still have stopped working."""
        broken = self.finding == "no-longer-fixes" or set(self.setbacks) & _BROKEN
        if broken or self.is_taken_back or self.outcome == "conflict":
            return "bad"
        if self.outcome == "edited":  # like a conflict, it waits for a decision
            return "info" if self.finding == "not-needed" else "bad"
        expected = "not-needed" if self.outcome == "landed" else "needed"
        as_expected = self.finding in (None, expected) and not self.setbacks
        return tone(self.outcome) if as_expected else "warn"


@dataclass(frozen=True)
class Pull:
    label: str
    url: str
    summary: str
    synced: datetime | None = None
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class PatchText:
    file: str
    subject: str
    is_setup: bool
    added: int
    removed: int
    diff: str


@dataclass(frozen=True)
class PastRun:
    id: str
    validation: str
    finished: datetime
    pin: str
    verdict: Verdict  # that it would have alone
    changed: tuple[str, ...]
    note: str

    @property
    def word(self) -> str:
        return f"stale, was {self.verdict}" if self.changed else self.verdict


@dataclass(frozen=True)
class SeriesView:
    """One series. With an `error`, nothing else is known of it."""

    name: str
    error: str = ""
    title: str = ""
    prose: str = ""
    state: str = "active"
    reason: str = ""  # for the state
    pin: str = ""
    parent: str | None = None
    links: tuple[str, ...] = ()
    rebasing: bool = False
    result: Result | None = None
    result_in_full: str | None = None  # such as "proven on CPU; cuda not run"
    checks: tuple[ValidationView, ...] = ()
    nightly: RebaseView | None = None
    pull: Pull | None = None
    patches: tuple[PatchText, ...] = ()
    history: tuple[PastRun, ...] = ()  # the latest runs, newest first
    runs: int = 0
    backport: str = ""  # of which series, and whether that has changed
    next_command: str | None = None  # None once nothing is left to do
    next_reason: str = ""

    @property
    def standing(self) -> Standing:
        if self.error:
            return "error"
        if self.state == "landed" and self.nightly and self.nightly.is_taken_back:
            return "taken back"
        if self.state == "landed" and self.nightly and self.nightly.finding == "still-fails":
            return "failed"
        if self.state != "active":
            return "retired"
        if self.result:
            return self.result
        # One stale or missing verdict must not hide another that is current and bad.
        if any(tone(check.word) == "bad" for check in self.checks):
            return "failed"
        return "stale" if any(check.changed for check in self.checks) else "not validated"

    @property
    def word(self) -> str:
        return self.state if self.standing == "retired" else self.standing

    @property
    def headline(self) -> str:
        return self.result_in_full or self.word if self.standing == "proven" else self.word

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(word for check in self.checks for word in check.caveats))

    @property
    def is_carried(self) -> bool:
        """Whether upstream lacks the fix, so that what happens on the nightly matters."""
        return self.standing != "retired"

    @property
    def urgency(self) -> tuple[int, bool, str]:
        calm = self.nightly is None or self.nightly.tone == "good"
        return get_args(Standing).index(self.standing), calm, self.name


@dataclass(frozen=True)
class Overview:
    entries: list[SeriesView]  # the most urgent first
    left_out: int  # series of the workspace that were not asked for
    made: datetime
    version: str

    @property
    def counts(self) -> dict[Standing, int]:
        return dict(Counter(entry.standing for entry in self.entries))

    @property
    def in_trouble(self) -> int:
        """The series that conflict with the nightly, no longer work there, or were taken back."""
        carried = (entry for entry in self.entries if entry.is_carried)
        return sum(entry.nightly.tone == "bad" for entry in carried if entry.nightly)
