"""Find a smallest set of a series' hunks with which its proofs still pass."""

from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.adapters.git import unshipped
from upstreamer.adapters.git.apply import take_paths, with_contents
from upstreamer.adapters.store.series import load_series
from upstreamer.model import search
from upstreamer.model.diff import Diff
from upstreamer.model.errors import NotProvenError
from upstreamer.model.evidence import Run
from upstreamer.model.hunks import Hunks, Part
from upstreamer.model.search import Subset
from upstreamer.model.series import Validation
from upstreamer.model.verdicts import judge
from upstreamer.ops import trees, trials
from upstreamer.ops.context import Context
from upstreamer.ops.record import Where
from upstreamer.ops.trials import Trials
from upstreamer.ops.validate import check_scripts


@dataclass(frozen=True)
class Verdict:
    part: Part
    needed: bool
    why: str


@dataclass(frozen=True)
class Ablated:
    hunks: list[Verdict]
    validations: list[str]
    smallest: bool
    sets_tried: int
    logs: Path
    notes: list[str]


def ablate(context: Context, name: str, where: Where, proof: str | None, budget: int) -> Ablated:
    with context.working():
        series = load_series(context.workspace, name)
        check_scripts(context.workspace, series)
        proofs = trials.proofs(series, proof)
        made = Trials.begin(context, series, trees.build(context, series), where, "ablate")
        runs = [(each, made.pair(each)) for each in proofs]
        skipped = [run for _, run in runs if run.skipped]
        if len(skipped) == len(runs):
            raise trials.none_can_run(skipped)
        ablation = _Ablation(made, [(each, run) for each, run in runs if not run.skipped])
        found = ablation.search(budget)
    notes = [
        f"{run.validation} did not run, and may exercise more: it {run.skipped}" for run in skipped
    ]
    return replace(found, notes=notes)


class _Ablation:
    def __init__(self, made: Trials, baselines: list[tuple[Validation, Run]]) -> None:
        for proof, run in baselines:
            if (whole := judge(proof, [run])).verdict != "fixed":
                raise NotProvenError(
                    f"with every hunk, {proof.name} is {whole.verdict}: {whole.reason}",
                    f"It must be fixed first. The logs are in {made.folder / run.id}.",
                )
        self._made, self._baselines, self._tried = made, baselines, 0
        built, repository = made.built, made.built.repository
        self._commits = dict(zip(made.series.patches, built.commits, strict=True))
        # Made again from the commits, since a stored hunk may apply at another line than it says.
        diffs = {
            name: _shipped(repository.diff(f"{commit}^", commit, made.series.context))
            for name, commit in self._commits.items()
        }
        self._hunks = Hunks.of(
            diffs, lambda path: repository.blob(repository.entries(built.base, [path])[path][1])
        )
        lent = [f"{path}/" for proof, _ in baselines for path in trees.lent_paths(proof)]
        self._tests = frozenset(
            at for at, part in enumerate(self._hunks.parts) if f"{part.path}/".startswith((*lent,))
        )

    def search(self, budget: int) -> Ablated:
        parts, made = self._hunks.parts, self._made
        open_ = {at: part for at, part in enumerate(parts) if at not in self._tests}
        groups = [
            frozenset(at for at, part in open_.items() if getattr(part, key) == value)
            for key in ("patch", "path")
            for value in dict.fromkeys(getattr(part, key) for part in open_.values())
        ]
        requires = {at: part.requires - self._tests for at, part in open_.items()}
        best = search.smallest(requires, groups, self._works, budget)
        whys = {
            **dict.fromkeys(range(len(parts)), "not exercised"),
            **dict.fromkeys(best.kept, "needed"),
            **dict.fromkeys(self._tests, "the proof's own test"),
        }
        hunks = [
            Verdict(part, whys[at] != "not exercised", whys[at]) for at, part in enumerate(parts)
        ]
        names = [proof.name for proof, _ in self._baselines]
        return Ablated(
            [*hunks, *self._unshipped()], names, best.proven, self._tried, made.folder, []
        )

    def _unshipped(self) -> list[Verdict]:
        repository, found = self._made.built.repository, []
        for name, commit in self._commits.items():
            for file in unshipped.carried(repository, f"{commit}^", commit).files:
                part = Part(name, file.new_path, None, "", frozenset())
                found.append(Verdict(part, False, "not in this release"))
        return found

    def _works(self, kept: Subset) -> bool:
        self._tried += 1
        made, total = self._made, len(self._hunks.parts)
        made.context.say(f"{made.series.name}: trying {len(kept | self._tests)} of {total} hunks")
        tip = self._commit(kept | self._tests)
        return all(self._is_fixed(proof, baseline, tip) for proof, baseline in self._baselines)

    def _is_fixed(self, proof: Validation, baseline: Run, tip: str) -> bool:
        """Against the before sides that have run already, with the same seeds."""
        where = self._made.where
        same = {"seed": baseline.pairs[0].seed, "repeat": len(baseline.pairs)}
        seeded = replace(where, overrides=structs.replace(where.overrides, **same))
        run = replace(self._made, where=seeded).after(proof, tip)
        pairs = zip(baseline.pairs, run.pairs, strict=False)
        joined = tuple(structs.replace(new, before=old.before) for old, new in pairs)
        return judge(proof, [structs.replace(run, pairs=joined)]).verdict == "fixed"

    def _commit(self, kept: Subset) -> str:
        built, repository = self._made.built, self._made.built.repository
        tree = with_contents(repository, built.base, self._hunks.texts(kept))
        for path, patch in self._hunks.last_patches(kept).items():
            tree = take_paths(repository, tree, self._commits[patch], [path])
        return repository.commit_as_tool(tree, built.base, "Some of the hunks")


def _shipped(diff: Diff) -> Diff:
    return Diff(tuple(f for f in diff.files if not f.new_path.startswith(f"{unshipped.FOLDER}/")))
