"""Find the upstream commit or release where a proof's failure ends, or where it began."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from upstreamer.adapters.store.series import load_series
from upstreamer.model import search
from upstreamer.model.errors import InputError, NotProvenError, UnavailableError
from upstreamer.model.evidence import Run
from upstreamer.model.needed import hidden_tests, shows_the_bug
from upstreamer.model.pin import COMMIT_ID, Pin
from upstreamer.model.rebase import short
from upstreamer.model.series import Validation
from upstreamer.model.verdicts import judge
from upstreamer.ops import pins, trees, trials
from upstreamer.ops.context import Context
from upstreamer.ops.rebase.destination import Destination, open_destination
from upstreamer.ops.rebase.plan import Planner
from upstreamer.ops.record import Where
from upstreamer.ops.trials import Trials
from upstreamer.ops.validate import check_scripts

_OUTCOMES = {True: "fails", False: "passes", None: "cannot-run"}
_LUCK = 0.05


@dataclass(frozen=True)
class Step:
    state: str  # a full commit id, or a version
    outcome: str
    detail: str
    logs: Path | None


@dataclass(frozen=True)
class Edge:
    """Where the outcome changes. With no candidate, it fails as far as the search could run."""

    candidates: Sequence[str]
    last_failing: str
    subject: str | None = None

    @property
    def found(self) -> str | None:
        return self.candidates[0] if len(self.candidates) == 1 else None


@dataclass
class Bisected:
    validation: str
    end: Edge | None = None
    beginning: Edge | None = None
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def bisect(
    context: Context, name: str, where: Where, to: str | None, since: str | None, proof: str | None
) -> Bisected:
    with context.working():
        series = load_series(context.workspace, name)
        check_scripts(context.workspace, series)
        proofs = trials.proofs(series, proof)
        made = Trials.begin(context, series, trees.build(context, series), where, "bisect")
        ranges = {
            later: _States(made, _resolve(made, revision), later)
            for later, revision in ((True, to), (False, since))
            if revision is not None
        }
        with open_destination(context, series.upstream_name, series.settings.pin) as tools:
            runner = _Runner(made, tools, proofs)
            for later, states in ranges.items():
                edge = runner.search(states.revisions, later)
                states.refuse_older_than_pin(edge)
                setattr(runner.found, "end" if later else "beginning", edge)
    return runner.found


def _resolve(made: Trials, revision: str) -> Pin:
    return pins.destination(made.context, made.series.upstream_name, made.series.upstream, revision)


class _States:
    """The states from the pin to another, in the direction of the search."""

    def __init__(self, made: Trials, other: Pin, later: bool) -> None:
        self._made, self._pin, self._other = made, made.series.settings.pin, other
        self._start: str | None = None  # a first state that is not known to come after the pin
        if other.file and not self._pin.file:
            raise InputError("a commit has no place among the releases", "Name a commit or a tag.")
        with self._open(other) as there:
            between = self._releases(there, later) if other.file else self._commits(there, later)
        if not between:
            side = "later" if later else "earlier"
            raise InputError(f"{other.label} is no {side} than the pin, {self._pin.label}")
        self.revisions = list(dict.fromkeys([self._pin.revision, *between]))

    def refuse_older_than_pin(self, edge: Edge) -> None:
        if edge.found and edge.found == self._start:
            raise NotProvenError(
                f"it fails at {self._pin.label}, but passes at {short(edge.found)}, where the "
                "search enters this history: no commit was found that ends the failure",
                "The bug may be only on the pin's branch. If the pin is a release, set pin.commit "
                "in series.toml to the commit that it was cut from.",
            )

    def _open(self, pin: Pin) -> AbstractContextManager[Destination]:
        return open_destination(self._made.context, self._made.series.upstream_name, pin)

    def _releases(self, there: Destination, later: bool) -> list[str]:
        pinned, goal = Version(str(self._pin.version)), Version(str(self._other.version))
        if goal == pinned or (goal > pinned) != later:
            return []
        low, high = sorted((pinned, goal))
        early = low.is_prerelease or high.is_prerelease
        found = [
            each for each in there.versions if low < each < high and each.is_prerelease <= early
        ]
        return [str(each) for each in [*(found if later else reversed(found)), goal]]

    def _commits(self, there: Destination, later: bool) -> list[str]:
        if later:
            start = Planner(there, self._made.series).timeline.start
            first = there.history.position[start] + 1 if start else 0
            # What a release was cut from is tried too, since it may differ from the release.
            own = [start] if start and start != self._pin.revision else []
            self._start = start or there.history.commits[0]
            return [*own, *found] if (found := there.history.commits[first:]) else []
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
    def __init__(self, made: Trials, tools: Destination, proofs: list[Validation]) -> None:
        self._made, self._tools = made, tools
        skipped = []
        for self._proof in proofs:
            self._baseline = self._run(made.series.settings.pin)
            if not self._baseline.skipped:
                break
            skipped.append(self._baseline)
        else:
            raise trials.none_can_run(skipped)
        self.found = Bisected(self._proof.name)
        at_pin = judge(self._proof, [self._baseline])
        red, why = shows_the_bug(at_pin)
        if not red:
            raise NotProvenError(
                f"{self._proof.name} does not show the bug at the pin: {why or 'it passes'}",
                "Bisecting needs a failure to start from. For a race, use --repeat.",
            )
        self._note(made.series.settings.pin.revision, red, why, self._baseline)
        failed, total = at_pin.before.failed, at_pin.before.total
        if (miss := (1 - failed / total) ** total) > _LUCK:
            self.found.notes.append(
                f"at the pin it failed in only {failed} of {total} runs, so a state with the bug "
                f"passes about {miss:.0%} of the time: raise --repeat before you trust this"
            )

    def _run(self, pin: Pin) -> Run:
        made, tools = self._made, self._tools
        made.context.say(f"{made.series.name}: trying {pin.label}")
        commit = trees.pin_commit(made.context, tools.name, tools.upstream, pin)
        return made.before(self._proof, pin, commit, tools.merger)

    def _note(self, state: str, red: bool | None, why: str, run: Run | None) -> bool | None:
        logs = self._made.folder / run.id if run else None
        self.found.steps.append(Step(state, _OUTCOMES[red], why, logs))
        return red

    def _fails(self, state: str) -> bool | None:
        try:
            is_commit = COMMIT_ID.fullmatch(state)
            run = self._run(
                Pin(commit=state) if is_commit else _resolve(self._made, f"pypi:{state}")
            )
        except (InputError, UnavailableError) as error:
            return self._note(state, None, error.message, None)
        red, why = shows_the_bug(judge(self._proof, [run]))
        if red is False and (hidden := hidden_tests(self._baseline, run)):
            red, why = None, hidden
        if red and self._proof.fails_with is None and _errors(run) - _errors(self._baseline):
            red, why = None, f"it fails in another way than at the pin: {why}"
        return self._note(state, red, why, run)

    def search(self, states: Sequence[str], later: bool) -> Edge:
        failing, passing = search.where_it_passes(len(states), lambda at: self._fails(states[at]))
        if passing is None:
            return Edge((), states[failing])
        among = states[failing + 1 : passing + 1] if later else states[failing:passing][::-1]
        edge = Edge(among, states[failing])
        if edge.found and COMMIT_ID.fullmatch(edge.found):
            repository = self._tools.repository
            if repository.find_commit(f"{edge.found}^2"):
                self.found.notes.append(
                    f"{short(edge.found)} is a merge, whose branch was not searched"
                )
            return Edge(among, states[failing], repository.subject(edge.found))
        return edge


def _errors(run: Run) -> set[str]:
    """The types of exception that it raised without the patches."""
    causes = (pair.before.cause for pair in run.pairs)
    return {each.message.partition(":")[0] for each in causes if each and each.kind == "exception"}
