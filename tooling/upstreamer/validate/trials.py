"""Runs that answer a question about a series, and are no evidence for it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import InputError, UnavailableError, suggest
from upstreamer.evidence.run import Run, SideName
from upstreamer.evidence.store import EvidenceStore
from upstreamer.git.merge import Merger
from upstreamer.upstream import trees
from upstreamer.upstream.side_trees import before_tree_on, side_trees
from upstreamer.validate import needed
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class Trials:
    context: Context
    series: StoredSeries
    built: trees.SeriesCommits
    options: RunOptions
    folder: Path
    record: Callable[[Recorder, Path], Run] = Recorder.record  # on this machine, or else as a job

    @classmethod
    def begin(
        cls,
        context: Context,
        series: StoredSeries,
        built: trees.SeriesCommits,
        options: RunOptions,
        kind: str,
    ) -> "Trials":
        """The logs of the last trials of this kind make way."""
        folder = context.workspace.trials / series.name / kind
        for earlier in folder.glob("[!.]*"):
            files.remove_atomic(earlier)
        return cls(context, series, built, options, folder)

    def repeating(self, count: int) -> "Trials":
        return replace(self, options=repeated(self.options, count))

    def known_repeats(self, proof: Validation) -> int:
        """How often a proof must pass before that means something, by the stored evidence."""
        stored = EvidenceStore(self.context.workspace, self.series.name).runs()
        return max(needed.known_repeats(proof, stored), proof.repeat)

    def pair(self, validation: Validation, built: trees.SeriesCommits | None = None) -> Run:
        recorder = Recorder(
            self.context, self.series, built or self.built, validation, self.options
        )
        return self.record(recorder, self.folder)

    def before_alone(self, validation: Validation) -> Run:
        def tree() -> str:
            return side_trees(self.series, self.built, validation)[0]

        return self._one(self.series, validation, "before", tree, ())

    def after(self, validation: Validation, tip: str) -> Run:
        """With this commit in place of the patched one."""
        built = replace(self.built, commits=(tip,))
        return self._one(
            self.series,
            validation,
            "after",
            lambda: side_trees(self.series, built, validation)[1],
            built.repository.changed_paths(built.base, self.built.tip),
        )

    def before(self, validation: Validation, pin: Pin, commit: str, merger: Merger) -> Run:
        """On another state of upstream, whether or not the patches fit there."""
        series = replace(self.series, settings=structs.replace(self.series.settings, pin=pin))
        return self._one(
            series,
            validation,
            "before",
            lambda: before_tree_on(merger, self.series, self.built, validation, commit),
            changed_since_pin(self.built, commit),
            commit,
        )

    def _one(
        self,
        series: StoredSeries,
        validation: Validation,
        side: SideName,
        tree: Callable[[], str],
        own: Collection[str],
        pin: str | None = None,
    ) -> Run:
        built = replace(self.built, pin=pin or self.built.pin)
        recorder = Recorder(
            self.context, series, built, validation, self.options, lambda: {side: tree()}, own
        )
        return self.record(recorder, self.folder)


def repeated(options: RunOptions, count: int, after: int = 0) -> RunOptions:
    """The same options for `count` runs. Where a seed was chosen, they follow `after` others."""
    seed = options.overrides.seed
    more = structs.replace(
        options.overrides, repeat=count, seed=seed if seed is None else seed + after
    )
    return replace(options, overrides=more)


def changed_since_pin(built: trees.SeriesCommits, commit: str) -> set[str]:
    """The files that an overlay must take from that state, and not from the installed package.

    What the state lacks stays the installed package's, as a release's compiled parts must.
    """
    changed = built.repository.changed_paths(built.pin, commit)
    return set(changed) & set(built.repository.entries(commit))


def choose_proofs(series: StoredSeries, name: str | None) -> list[Validation]:
    every_proof = [
        validation for validation in series.settings.validation if validation.role == "proof"
    ]
    if not every_proof:
        raise InputError(
            f"{series.name} has no proof", "Add a [[validation]] table that is no guard."
        )
    if name is not None and name not in (names := [proof.name for proof in every_proof]):
        raise InputError(f"{series.name} has no proof {name!r}", suggest(name, names, "Proofs"))
    return [proof for proof in every_proof if name in (None, proof.name)]


def none_can_run(skipped: list[Run]) -> UnavailableError:
    return UnavailableError(f"no proof can run here: {skipped[0].validation} {skipped[0].skipped}")
