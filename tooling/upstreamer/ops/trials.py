"""Runs that answer a question about a series, and are no evidence for it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.adapters.git import unshipped
from upstreamer.adapters.git.apply import apply_diff, take_paths
from upstreamer.adapters.git.merge import Merger
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.base import files
from upstreamer.model.errors import ConflictError, InputError, UnavailableError, suggest
from upstreamer.model.evidence import Run, SideName
from upstreamer.model.pin import Pin
from upstreamer.model.series import Validation
from upstreamer.ops import trees
from upstreamer.ops.context import Context
from upstreamer.ops.record import Recorder, Where


@dataclass(frozen=True)
class Trials:
    context: Context
    series: StoredSeries
    built: trees.Built
    where: Where
    folder: Path

    @classmethod
    def begin(
        cls, context: Context, series: StoredSeries, built: trees.Built, where: Where, kind: str
    ) -> "Trials":
        """The logs of the last trials of this kind make way."""
        folder = context.workspace.trials / series.name / kind
        for earlier in folder.glob("[!.]*"):
            files.remove_atomic(earlier)
        return cls(context, series, built, where, folder)

    def pair(self, validation: Validation, built: trees.Built | None = None) -> Run:
        recorder = Recorder(self.context, self.series, built or self.built, validation, self.where)
        return recorder.record(self.folder)

    def after(self, validation: Validation, tip: str) -> Run:
        """With this commit in place of the patched one."""
        built = replace(self.built, commits=(tip,))
        return self._one(
            self.series,
            validation,
            "after",
            lambda: trees.side_trees(self.series, built, validation)[1],
            built.repository.changed_paths(built.base, self.built.tip),
        )

    def before(self, validation: Validation, pin: Pin, commit: str, merger: Merger) -> Run:
        """On another state of upstream, whether or not the patches fit there."""
        series = replace(self.series, settings=structs.replace(self.series.settings, pin=pin))
        repository = self.built.repository
        # What the state lacks stays the installed package's, as a release's compiled parts must.
        changed = set(repository.changed_paths(self.built.pin, commit))
        changed &= set(repository.entries(commit))
        return self._one(
            series,
            validation,
            "before",
            lambda: self._before_tree(validation, commit, merger),
            changed,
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
            self.context, series, built, validation, self.where, lambda: {side: tree()}, own
        )
        return recorder.record(self.folder)

    def _before_tree(self, validation: Validation, commit: str, merger: Merger) -> str:
        series, built, repository = self.series, self.built, self.built.repository
        old = take_paths(repository, built.base, built.pin, [unshipped.FOLDER])
        pin, new = repository.tree_of(built.pin), repository.tree_of(commit)
        if (merged := merger.merge(pin, new, old)).tree is None:
            raise ConflictError(f"the patches of {series.parent} conflict in {merged.conflicts[0]}")
        new = merged.tree
        if paths := trees.lent_paths(validation):
            old, new = (take_paths(repository, each, built.tip, paths) for each in (old, new))
        for name in validation.setup:
            changed = apply_diff(repository, old, series.setup[name].diff)
            if (merged := merger.merge(old, new, changed)).tree is None:
                raise ConflictError(f"the setup patch {name} conflicts in {merged.conflicts[0]}")
            old, new = changed, merged.tree
        return new


def proofs(series: StoredSeries, name: str | None) -> list[Validation]:
    found = [each for each in series.settings.validation if each.role == "proof"]
    if not found:
        raise InputError(
            f"{series.name} has no proof", "Add a [[validation]] table that is no guard."
        )
    if name is not None and name not in (names := [each.name for each in found]):
        raise InputError(f"{series.name} has no proof {name!r}", suggest(name, names, "Proofs"))
    return [each for each in found if name in (None, each.name)]


def none_can_run(skipped: list[Run]) -> UnavailableError:
    return UnavailableError(f"no proof can run here: {skipped[0].validation} {skipped[0].skipped}")
