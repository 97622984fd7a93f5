"""The trees that a validation runs: a series' commits, with its setup patches and lent tests."""

from collections.abc import Iterator
from dataclasses import dataclass

from upstreamer.base.errors import ConflictError, InputError
from upstreamer.git.apply import apply_diff, take_paths
from upstreamer.git.merge import Merger, open_merger
from upstreamer.upstream import series_tests, unshipped
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class Carried:
    """Two trees, after one more setup patch."""

    patch: str  # its file name
    source: str
    target: str


def carry_setup(
    merger: Merger,
    series: StoredSeries,
    validation: Validation,
    source: str,
    target: str,
    place: str,
) -> Iterator[Carried]:
    """Apply each setup patch to `source`, which it was made for, and merge it into `target`.

    A merge, because `target` may differ in the lines around the patch. It is the after side, or
    another state of upstream; `place` names it in the ConflictError.
    """
    for name in validation.setup:
        refusal = f"the setup patch {name} does not apply to"
        try:
            changed = apply_diff(merger.repository, source, series.setup[name].diff)
        except ConflictError as error:
            raise ConflictError(f"{refusal} the before side: {error.message}") from None
        merged = merger.merge(source, target, changed)
        if merged.tree is None:
            raise ConflictError(f"{refusal} {place}: it conflicts in {', '.join(merged.conflicts)}")
        source, target = changed, merged.tree
        yield Carried(name, source, target)


def side_trees(
    series: StoredSeries, built: SeriesCommits, validation: Validation
) -> tuple[str, str]:
    """The before tree and the after tree. Raises ConflictError if a setup patch does not fit."""
    repository = built.repository
    before, after = repository.tree_of(built.base), repository.tree_of(built.tip)
    if series.settings.pin.file:
        before, after = (
            take_paths(repository, tree, built.pin, [unshipped.FOLDER]) for tree in (before, after)
        )
    if paths := validation.lent_paths:
        for path in paths:
            if not repository.entries(after, [path]):
                raise InputError(f"tests_from_patch of {validation.name}: the tree has no {path}")
        before = take_paths(repository, before, after, paths)
    with open_merger(repository, follow_folders=True) as merger:
        for step in carry_setup(merger, series, validation, before, after, "the after side"):
            before, after = step.source, step.target
    # After the setup patches, which were made for the tests as they were.
    if lent := series_tests.lent_by_default(repository, built.base, built.tip, validation):
        before = take_paths(repository, before, after, lent)
    return before, after


def before_tree_on(
    merger: Merger, series: StoredSeries, built: SeriesCommits, validation: Validation, commit: str
) -> str:
    """The before tree on another commit of upstream. Raises ConflictError."""
    repository = built.repository
    at_pin = take_paths(repository, built.base, built.pin, [unshipped.FOLDER])
    parents = merger.merge(repository.tree_of(built.pin), repository.tree_of(commit), at_pin)
    if (there := parents.tree) is None:
        raise ConflictError(f"the patches of {series.parent} conflict in {parents.conflicts[0]}")
    if paths := validation.lent_paths:
        at_pin, there = (take_paths(repository, tree, built.tip, paths) for tree in (at_pin, there))
    for step in carry_setup(merger, series, validation, at_pin, there, "this state of upstream"):
        there = step.target
    if lent := series_tests.lent_by_default(repository, built.base, built.tip, validation):
        there = take_paths(repository, there, side_trees(series, built, validation)[0], lent)
    return there
