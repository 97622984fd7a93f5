"""Find the upstream commit or release where a proof's failure ends, or where it began."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from upstreamer.base.errors import InputError, NotProvenError, UnavailableError
from upstreamer.base.names import COMMIT_ID
from upstreamer.evidence import significance
from upstreamer.evidence.rebase_report import short
from upstreamer.evidence.run import Run
from upstreamer.evidence.verdicts import judge
from upstreamer.rebase.destination import Destination, open_destination
from upstreamer.rebase.plan import Planner
from upstreamer.search import strategies
from upstreamer.search.begin import begin_search
from upstreamer.upstream import resolve, trees
from upstreamer.validate.needed import hidden_tests, shows_the_bug
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.trials import Trials, none_can_run
from upstreamer.workspace.context import Context
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Validation

_OUTCOMES = {True: "fails", False: "passes", None: "cannot-run"}


@dataclass(frozen=True)
class BisectStep:
    state: str  # a full commit id, or a version
    outcome: str
    detail: str
    logs: Path | None


@dataclass(frozen=True)
class Boundary:
    """Where the outcome changes. With no candidate, it fails as far as the search could run."""

    candidates: Sequence[str]
    last_failing: str
    subject: str | None = None

    @classmethod
    def between(
        cls, states: Sequence[str], failing: int, passing: int | None, *, later: bool
    ) -> "Boundary":
        """`states` lead away from the failure, to `later` states or to earlier ones."""
        if passing is None:
            return cls((), states[failing])
        among = states[failing + 1 : passing + 1] if later else states[failing:passing][::-1]
        return cls(among, states[failing])

    @property
    def found(self) -> str | None:
        return self.candidates[0] if len(self.candidates) == 1 else None


@dataclass
class Bisected:
    validation: str
    end: Boundary | None = None
    beginning: Boundary | None = None
    steps: list[BisectStep] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def bisect(
    context: Context,
    name: str,
    options: RunOptions,
    to: str | None,
    since: str | None,
    proof: str | None,
) -> Bisected:
    with context.working():
        trials, proofs = begin_search(context, name, options, proof, "bisect")
        ranges = {
            later: _States(trials, _resolve(trials, revision), later)
            for later, revision in ((True, to), (False, since))
            if revision is not None
        }
        series = trials.series
        with open_destination(context, series.upstream_name, series.settings.pin) as tools:
            runner = _Runner(trials, tools, proofs)
            for later, states in ranges.items():
                edge = runner.search(states.revisions, later)
                states.refuse_older_than_pin(edge)
                setattr(runner.found, "end" if later else "beginning", edge)
    return runner.found


def _resolve(trials: Trials, revision: str) -> Pin:
    return resolve.destination(
        trials.context, trials.series.upstream_name, trials.series.upstream, revision
    )


class _States:
    """The states from the pin to another, in the direction of the search."""

    def __init__(self, trials: Trials, other: Pin, later: bool) -> None:
        self._trials, self._pin, self._other = trials, trials.series.settings.pin, other
        self._start: str | None = None  # a first state that is not known to come after the pin
        if other.file and not self._pin.file:
            raise InputError("a commit has no place among the releases", "Name a commit or a tag.")
        with self._open(other) as there:
            between = self._releases(there, later) if other.file else self._commits(there, later)
        if not between:
            side = "later" if later else "earlier"
            raise InputError(f"{other.label} is no {side} than the pin, {self._pin.label}")
        self.revisions = list(dict.fromkeys([self._pin.revision, *between]))

    def refuse_older_than_pin(self, edge: Boundary) -> None:
        if edge.found and edge.found == self._start:
            raise NotProvenError(
                f"it fails at {self._pin.label}, but passes at {short(edge.found)}, where the "
                "search enters this history: no commit was found that ends the failure",
                "The bug may be only on the pin's branch. If the pin is a release, set pin.commit "
                "in series.toml to the commit that it was cut from.",
            )

    def _open(self, pin: Pin) -> AbstractContextManager[Destination]:
        return open_destination(self._trials.context, self._trials.series.upstream_name, pin)

    def _releases(self, there: Destination, later: bool) -> list[str]:
        pinned, goal = Version(str(self._pin.version)), Version(str(self._other.version))
        if goal == pinned or (goal > pinned) != later:
            return []
        low, high = sorted((pinned, goal))
        early = low.is_prerelease or high.is_prerelease
        between = [
            version
            for version in there.versions
            if low < version < high and version.is_prerelease <= early
        ]
        return [str(version) for version in [*(between if later else reversed(between)), goal]]

    def _commits(self, there: Destination, later: bool) -> list[str]:
        if later:
            start = Planner(there, self._trials.series).timeline.start
            first = there.history.position[start] + 1 if start else 0
            # What a release was cut from is tried too, since it may differ from the release.
            own = [start] if start and start != self._pin.revision else []
            self._start = start or there.history.commits[0]
            return (
                [*own, *upstream_commits]
                if (upstream_commits := there.history.commits[first:])
                else []
            )
        origin = there.origin_of(self._pin) if self._pin.file else self._pin.commit
        if origin is None:
            raise InputError(
                f"it is not known which commit {self._pin.label} was cut from",
                "Set pin.commit in series.toml, or name a release.",
            )
        with self._open(Pin(commit=origin)) as pinned:
            commits, first = pinned.history.commits, pinned.history.first_after(there.commit)
        # It ends where another branch forked, since that branch's own commits never led to the pin.
        return [*reversed(commits[max(first - 1, 0) :])] if commits[first:] else []


class _Runner:
    def __init__(self, trials: Trials, tools: Destination, proofs: list[Validation]) -> None:
        self._trials, self._tools = trials, tools
        skipped = []
        for self._proof in proofs:
            repeats = max(trials.known_repeats(self._proof), trials.options.overrides.repeat or 1)
            self._trials = trials.repeating(repeats)
            self._baseline = self._run(trials.series.settings.pin)
            if not self._baseline.skipped:
                break
            skipped.append(self._baseline)
        else:
            raise none_can_run(skipped)
        self.found = Bisected(self._proof.name)
        at_pin = judge(self._proof, [self._baseline])
        red, why = shows_the_bug(at_pin)
        if not red:
            raise NotProvenError(
                f"{self._proof.name} does not show the bug at the pin: {why or 'it passes'}",
                "Bisecting needs a failure to start from. For a race, use --repeat.",
            )
        self._note(trials.series.settings.pin.revision, red, why, self._baseline)
        # The rarer the failure, the more often a state must pass before it counts as good.
        enough = significance.runs_to_show(at_pin.before.failed, at_pin.before.total)
        self._trials = trials.repeating(max(repeats, enough))

    def _run(self, pin: Pin) -> Run:
        trials, tools = self._trials, self._tools
        trials.context.say(f"{trials.series.name}: trying {pin.label}")
        commit = trees.pin_commit(trials.context, tools.name, tools.upstream, pin)
        return trials.before(self._proof, pin, commit, tools.merger)

    def _note(self, state: str, red: bool | None, why: str, run: Run | None) -> bool | None:
        logs = self._trials.folder / run.id if run else None
        self.found.steps.append(step_of(state, red, why, logs))
        return red

    def _fails(self, state: str) -> bool | None:
        try:
            is_commit = COMMIT_ID.fullmatch(state)
            run = self._run(
                Pin(commit=state) if is_commit else _resolve(self._trials, f"pypi:{state}")
            )
        except (InputError, UnavailableError) as error:
            return self._note(state, None, error.message, None)
        red, why = still_fails(self._proof, run, self._baseline, "at the pin")
        return self._note(state, red, why, run)

    def search(self, states: Sequence[str], later: bool) -> Boundary:
        failing, passing = strategies.where_it_passes(
            len(states), lambda at: self._fails(states[at])
        )
        edge = Boundary.between(states, failing, passing, later=later)
        if edge.found and COMMIT_ID.fullmatch(edge.found):
            repository = self._tools.repository
            if repository.find_commit(f"{edge.found}^2"):
                self.found.notes.append(
                    f"{short(edge.found)} is a merge, whose branch was not searched"
                )
            return replace(edge, subject=repository.subject(edge.found))
        return edge


def step_of(state: str, red: bool | None, why: str, logs: Path | None) -> BisectStep:
    return BisectStep(state, _OUTCOMES[red], why, logs)


def still_fails(
    proof: Validation, run: Run, failed: Run | None, where: str
) -> tuple[bool | None, str]:
    """Whether `run` has the bug that the run `failed` had `where`, or None if it cannot say."""
    red, why = shows_the_bug(judge(proof, [run]))
    if failed and red is False and (hidden := hidden_tests(failed, run)):
        return None, hidden
    if failed and red and proof.fails_with is None and _errors(run) - _errors(failed):
        return None, f"it fails in another way than {where}: {why}"
    return red, why


def _errors(run: Run) -> set[str]:
    """The types of exception that it raised without the patches."""
    causes = (pair.before.cause for pair in run.pairs)
    return {
        cause.message.partition(":")[0] for cause in causes if cause and cause.kind == "exception"
    }
