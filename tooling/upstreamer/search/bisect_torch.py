"""Find the version of torch that began or ended a proof's failure, on the series' own pin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs
from packaging.version import InvalidVersion, Version

from upstreamer.base.errors import InputError, NoEnvironmentError, NotProvenError
from upstreamer.evidence import significance
from upstreamer.evidence.run import Run
from upstreamer.evidence.verdicts import judge
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.search import strategies
from upstreamer.search.begin import begin_search
from upstreamer.search.bisect import Bisected, Boundary, step_of, still_fails
from upstreamer.validate.environments import interpreters, torch_choice
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.trials import Trials, none_can_run
from upstreamer.workspace.context import Context
from upstreamer.workspace.needs import NIGHTLY
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class TorchRange:
    oldest: Version
    newest: Version | None  # None for the nightly

    @classmethod
    def parse(cls, text: str) -> "TorchRange":
        first, _, last = text.partition("..")
        try:
            oldest, newest = Version(first), None if last == NIGHTLY else Version(last)
        except InvalidVersion:
            raise ValueError("write two versions, as in 2.9.0..2.14.1 or 2.13.0..nightly") from None
        if oldest.local or (newest and newest.local):
            raise ValueError("leave out the build after `+`: the validation's device decides it")
        if newest and newest <= oldest:
            raise ValueError(f"{last} is no later than {first}")
        return cls(oldest, newest)


def bisect_torch(
    context: Context, name: str, options: RunOptions, between: TorchRange, proof: str | None
) -> Bisected:
    with context.working():
        trials, proofs = begin_search(context, name, options, proof, "bisect")
        chosen = _first_with_devices(trials, proofs)
        return _TorchSearch(trials, chosen).run(_versions(trials, chosen, between))


def _first_with_devices(trials: Trials, proofs: list[Validation]) -> Validation:
    given = trials.options.overrides
    for proof in proofs:
        if not DEVICES[proof.device].take(given.ranks or proof.ranks, proof.env | given.env)[1]:
            return proof
    raise none_can_run([trials.before_alone(proofs[0])])


def _versions(trials: Trials, proof: Validation, between: TorchRange) -> list[str]:
    """Both ends, and what the index has between them. Pre-releases count only if an end is one."""
    cache, python = trials.context.cache, interpreters.inspect(trials.options.python)
    needs = structs.replace(trials.series.settings.needs(proof), torch=NIGHTLY)
    oldest, newest = between.oldest, between.newest
    if newest is None:
        needs = torch_choice.with_nightly_resolved(cache, needs, python, gpu=proof.device == "cuda")
        if (newest := Version(str(needs.torch))) <= oldest:
            raise InputError(f"the nightly, torch {newest}, is no later than {oldest}")
    offered = {Version(build.public) for build in torch_choice.offered(cache, needs, python)}
    early = oldest.is_prerelease or newest.is_prerelease
    inside = {v for v in offered if oldest <= v <= newest and v.is_prerelease <= early}
    return list(map(str, sorted(inside | {oldest, newest})))


class _TorchSearch:
    def __init__(self, trials: Trials, proof: Validation) -> None:
        self._trials, self._proof = trials, proof
        self._found = Bisected(proof.name)
        self._repeats = max(trials.known_repeats(proof), trials.options.overrides.repeat or 1)
        self._first_failure: Run | None = None  # which every other failure is compared with
        self._runs: dict[str, Run] = {}
        self._outcomes: dict[str, bool | None] = {}

    def run(self, versions: list[str]) -> Bisected:
        found = self._found
        if self._proof.fails_with is None:
            found.notes.append(
                f"{self._proof.name} has no fails_with, so the first failure that was found "
                "stands for the bug: check in its step that it is"
            )
        ends = self._ends_that_run(versions)
        if self._first_failure:
            # An end that passed before the failure was known may have been lucky, or lack its test.
            tally = judge(self._proof, [self._first_failure]).before
            enough = significance.runs_to_show(tally.failed, tally.total)
            for version in [version for version in ends if not self._outcomes[version]]:
                if enough > self._repeats:
                    del self._runs[version]
                del self._outcomes[version]
                found.steps[:] = [step for step in found.steps if step.state != version]
            self._repeats = max(self._repeats, enough)
            ends = self._ends_that_run(versions)
        self._search(versions[versions.index(ends[0]) : versions.index(ends[1]) + 1])
        if skipped := [v for v in versions if self._outcomes.get(v, True) is None]:
            found.notes.append(f"skipped, since it cannot run there: torch {', '.join(skipped)}")
        return found

    def _ends_that_run(self, versions: Sequence[str]) -> tuple[str, str]:
        oldest = next((v for v in versions if self._fails(v) is not None), None)
        newest = next((v for v in reversed(versions) if self._fails(v) is not None), None)
        if oldest is None or newest is None or oldest == newest:
            reasons = (f"{s.state}: {s.detail}" for s in self._found.steps if s.state != oldest)
            usable = f"only torch {oldest}" if oldest else "no torch"
            raise NotProvenError(
                f"{self._proof.name} can run with {usable} from {versions[0]} to {versions[-1]}, "
                "and bisecting takes two",
                "\n".join(reasons),
            )
        return oldest, newest

    def _search(self, versions: list[str]) -> None:
        found, ends = self._found, f"both torch {versions[0]} and {versions[-1]}"
        has_ended = bool(self._fails(versions[0]))
        if has_ended == self._fails(versions[-1]):
            outcome = "fails" if has_ended else "passes"
            found.notes.append(f"it {outcome} with {ends}, so no version between them was tried")
            return
        states = versions if has_ended else versions[::-1]
        failing, passing = strategies.where_it_passes(
            len(states), lambda at: self._fails(states[at])
        )
        edge = Boundary.between(states, failing, passing, later=has_ended)
        found.end, found.beginning = (edge, None) if has_ended else (None, edge)

    def _fails(self, version: str) -> bool | None:
        if version not in self._outcomes:
            try:
                run = self._runs[version] = self._runs.get(version) or self._run_with(version)
            except NoEnvironmentError as error:
                red, step = None, step_of(version, None, error.message, None)
            else:
                red, why = still_fails(self._proof, run, self._first_failure, "with another torch")
                step = step_of(version, red, why, self._trials.folder / run.id)
                self._first_failure = self._first_failure or (run if red else None)
            self._outcomes[version] = red
            self._found.steps.append(step)
        return self._outcomes[version]

    def _run_with(self, version: str) -> Run:
        trials = self._trials.repeating(self._repeats)
        trials.context.say(f"{trials.series.name}: trying torch {version}")
        given = trials.options.overrides
        given = structs.replace(given, packages=(*given.packages, f"torch=={version}"))
        options = replace(trials.options, overrides=given)
        return replace(trials, options=options).before_alone(self._proof)
