"""Find a smallest set of a series' hunks with which its proofs still pass."""

from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.base.errors import NotProvenError
from upstreamer.evidence.run import Run
from upstreamer.evidence.verdicts import judge
from upstreamer.git.apply import take_paths, with_contents
from upstreamer.patches.diff import Diff
from upstreamer.search import strategies
from upstreamer.search.begin import begin_search
from upstreamer.search.hunks import Hunks, Part
from upstreamer.search.strategies import Subset
from upstreamer.upstream import unshipped
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.trials import Trials, none_can_run
from upstreamer.workspace.context import Context
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class HunkVerdict:
    part: Part
    needed: bool
    why: str


@dataclass(frozen=True)
class Ablated:
    hunks: list[HunkVerdict]
    validations: list[str]
    smallest: bool
    sets_tried: int
    logs: Path
    notes: list[str]


def ablate(
    context: Context, name: str, options: RunOptions, proof: str | None, budget: int
) -> Ablated:
    with context.working():
        trials, proofs = begin_search(context, name, options, proof, "ablate")
        runs = [(proof, trials.pair(proof)) for proof in proofs]
        skipped = [run for _, run in runs if run.skipped]
        if len(skipped) == len(runs):
            raise none_can_run(skipped)
        ablation = _Ablation(trials, [(proof, run) for proof, run in runs if not run.skipped])
        smallest = ablation.search(budget)
    notes = [
        f"{run.validation} did not run, and may exercise more: it {run.skipped}" for run in skipped
    ]
    return replace(smallest, notes=notes)


class _Ablation:
    def __init__(self, trials: Trials, baselines: list[tuple[Validation, Run]]) -> None:
        for proof, run in baselines:
            if (whole := judge(proof, [run])).verdict != "fixed":
                raise NotProvenError(
                    f"with every hunk, {proof.name} is {whole.verdict}: {whole.reason}",
                    f"It must be fixed first. The logs are in {trials.folder / run.id}.",
                )
        self._trials, self._baselines, self._tried = trials, baselines, 0
        built, repository = trials.built, trials.built.repository
        self._commits = dict(zip(trials.series.patches, built.commits, strict=True))
        # Made again from the commits, since a stored hunk may apply at another line than it says.
        diffs = {
            name: _shipped(repository.diff(f"{commit}^", commit, trials.series.context))
            for name, commit in self._commits.items()
        }
        self._hunks = Hunks.of(
            diffs, lambda path: repository.blob(repository.entries(built.base, [path])[path][1])
        )
        lent = [
            f"{path}/" for proof, run in baselines for path in (*proof.lent_paths, *run.lent_tests)
        ]
        self._tests = frozenset(
            at for at, part in enumerate(self._hunks.parts) if f"{part.path}/".startswith((*lent,))
        )

    def search(self, budget: int) -> Ablated:
        parts, trials = self._hunks.parts, self._trials
        open_ = {at: part for at, part in enumerate(parts) if at not in self._tests}
        groups = [
            frozenset(at for at, part in open_.items() if getattr(part, key) == value)
            for key in ("patch", "path")
            for value in dict.fromkeys(getattr(part, key) for part in open_.values())
        ]
        requires = {at: part.requires - self._tests for at, part in open_.items()}
        best = strategies.smallest(requires, groups, self._works, budget)
        whys = {
            **dict.fromkeys(range(len(parts)), "not exercised"),
            **dict.fromkeys(best.kept, "needed"),
            **dict.fromkeys(self._tests, "the proof's own test"),
        }
        hunks = [
            HunkVerdict(part, whys[at] != "not exercised", whys[at])
            for at, part in enumerate(parts)
        ]
        names = [proof.name for proof, _ in self._baselines]
        return Ablated(
            [*hunks, *self._unshipped()], names, best.proven, self._tried, trials.folder, []
        )

    def _unshipped(self) -> list[HunkVerdict]:
        repository, verdicts = self._trials.built.repository, []
        for name, commit in self._commits.items():
            for file in unshipped.carried(repository, f"{commit}^", commit).files:
                part = Part(name, file.new_path, None, "", frozenset())
                verdicts.append(HunkVerdict(part, False, "not in this release"))
        return verdicts

    def _works(self, kept: Subset) -> bool:
        self._tried += 1
        trials, total = self._trials, len(self._hunks.parts)
        trials.context.say(
            f"{trials.series.name}: trying {len(kept | self._tests)} of {total} hunks"
        )
        tip = self._commit(kept | self._tests)
        return all(self._is_fixed(proof, baseline, tip) for proof, baseline in self._baselines)

    def _is_fixed(self, proof: Validation, baseline: Run, tip: str) -> bool:
        """Against the before sides that have run already, with the same seeds."""
        options = self._trials.options
        same = {"seed": baseline.pairs[0].seed, "repeat": len(baseline.pairs)}
        seeded = replace(options, overrides=structs.replace(options.overrides, **same))
        run = replace(self._trials, options=seeded).after(proof, tip)
        pairs = zip(baseline.pairs, run.pairs, strict=False)
        joined = tuple(structs.replace(old, after=new.after) for old, new in pairs)
        return judge(proof, [structs.replace(run, pairs=joined)]).verdict == "fixed"

    def _commit(self, kept: Subset) -> str:
        built, repository = self._trials.built, self._trials.built.repository
        tree = with_contents(repository, built.base, self._hunks.texts(kept))
        for path, patch in self._hunks.last_patches(kept).items():
            tree = take_paths(repository, tree, self._commits[patch], [path])
        return repository.commit_as_tool(tree, built.base, "Some of the hunks")


def _shipped(diff: Diff) -> Diff:
    return Diff(tuple(f for f in diff.files if not f.new_path.startswith(f"{unshipped.FOLDER}/")))
