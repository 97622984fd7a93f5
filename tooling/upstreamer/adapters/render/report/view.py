"""What a report says. Every format is drawn from these, so that they cannot disagree."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from upstreamer.adapters.render.facts import ValidationFacts
from upstreamer.adapters.render.report.collectives import Picture
from upstreamer.adapters.render.report.plots import Plot
from upstreamer.model.verdicts import Result, Verdict

# What most needs a maintainer comes first.
Standing = Literal["error", "failed", "stale", "not validated", "unproven", "proven", "retired"]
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
    return next((each for each, words in _TONES.items() if word in words), "bad")


@dataclass(frozen=True)
class Check:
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
        return {"cpu": "CPU", "cuda": "CUDA", "neuron": "Neuron"}[self.facts.validation.device]

    @property
    def why(self) -> str:
        if self.facts is None:
            return "there is no evidence yet"
        if self.changed:
            return f"was {self.facts.verdict}, but {'; '.join(self.changed)}"
        return self.facts.reason


@dataclass(frozen=True)
class Nightly:
    """The last `rebase --check`."""

    outcome: str
    onto: str
    checked: datetime
    summary: str
    details: tuple[str, ...]
    finding: str | None
    reason: str | None
    setbacks: tuple[Verdict, ...] = ()

    @property
    def tone(self) -> Tone:
        """Patches that apply cleanly may still have stopped working."""
        broken = self.finding == "no-longer-fixes" or set(self.setbacks) & _BROKEN
        if broken or self.outcome == "conflict":
            return "bad"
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
class Entry:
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
    checks: tuple[Check, ...] = ()
    nightly: Nightly | None = None
    pull: Pull | None = None
    patches: tuple[PatchText, ...] = ()
    history: tuple[PastRun, ...] = ()  # the latest runs, newest first
    runs: int = 0

    @property
    def standing(self) -> Standing:
        if self.error:
            return "error"
        if self.state != "active":
            return "retired"
        if self.result:
            return self.result
        # One stale or missing verdict must not hide another that is current and bad.
        if any(tone(each.word) == "bad" for each in self.checks):
            return "failed"
        return "stale" if any(each.changed for each in self.checks) else "not validated"

    @property
    def word(self) -> str:
        return self.state if self.standing == "retired" else self.standing

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(word for each in self.checks for word in each.caveats))

    @property
    def urgency(self) -> tuple[int, bool, str]:
        calm = self.nightly is None or self.nightly.tone == "good"
        return get_args(Standing).index(self.standing), calm, self.name


@dataclass(frozen=True)
class Overview:
    entries: list[Entry]  # the most urgent first
    left_out: int  # series of the workspace that were not asked for
    made: datetime
    version: str

    @property
    def counts(self) -> dict[Standing, int]:
        return dict(Counter(each.standing for each in self.entries))

    @property
    def in_trouble(self) -> int:
        """The active series that conflict with the nightly, or no longer work there."""
        active = (each for each in self.entries if each.state == "active")
        return sum(each.nightly.tone == "bad" for each in active if each.nightly)
