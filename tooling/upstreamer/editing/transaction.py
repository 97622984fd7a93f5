"""The one way to change a stored series. Import, export, rebase and retire all end in `commit`.

A command locks the series with `Context.editing`, works out a `Rewrite` without touching anything,
and refuses there if it must. `commit` then takes these steps:

1. Hold the series that are stacked on this one, at any height. Each gets a copy of the patches
   that are below it now, so that a rebase can later merge it three ways from there.
2. Set aside the rendered descriptions that the change outdates: this series' own, those above it,
   which stand on its commits, and those below it if its title, state or pull request changes.
3. Note which diff the prose was written for, so that `describe` can tell when it falls behind.
4. Store the change, in one atomic write of series.toml (see `workspace.rewrite`). Then share the
   runs that were made for a rebase, if the pin is now where they ran.
5. Release the copies that are no longer needed, and name each series that needs a rebase.
6. Bring the checkout up to date, unless it holds work that the patch files lack.

Only step 4 changes the series. The steps before it are harmless if it never comes, and those after
it run even when nothing changes, so repeating an export or a rebase that was killed completes it.
"""

from contextlib import suppress
from dataclasses import dataclass

from upstreamer.base import files
from upstreamer.base.errors import ConflictError, InputError, UnexportedError, UpstreamerError
from upstreamer.editing import prose, stacked_series
from upstreamer.git.checkout import Checkout
from upstreamer.sharing.share import share
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import HELD_FILES, StoredSeries, load_series
from upstreamer.workspace.rewrite import Rewrite, store


@dataclass(frozen=True)
class CommitsChange:
    """The series as commits before and after a change, for the checkout to follow."""

    old: trees.SeriesCommits
    new: trees.SeriesCommits
    exported_head: str | None = None  # the checkout's commit that the new patches were made from


def commit(context: Context, rewrite: Rewrite, commits: CommitsChange | None = None) -> list[str]:
    """Store the change and keep all that depends on the series in step. Returns notes.

    `commits` may be left out if the change leaves the series' commits as they are.
    """
    workspace, series = context.workspace, rewrite.series
    above = stacked_series.stacked_on(workspace, series)
    if rewrite.changes_stack:
        for name in above:
            _hold(context, name, rewrite)
    for name in _outdated_descriptions(context, rewrite, above):
        workspace.set_description_aside(name)
    if rewrite.changes_anything:
        prose.note(workspace, series)
        store(workspace, rewrite)
    share(context, series.name)
    if commits is None:
        return []
    notes = [note for name in (series.name, *above) if (note := _release(context, name))]
    return notes + _update_checkout(context, series, commits)


def _outdated_descriptions(context: Context, rewrite: Rewrite, above: list[str]) -> list[str]:
    series = rewrite.series
    outdated = [series.name] if rewrite.changes_anything else []
    # Without a heading in the prose, the first patch's subject is the title.
    old_title, new_title = (
        [patch.subject for patch in patches.values()][:1]
        for patches in (series.patches, rewrite.patches)
    )
    if rewrite.changed_keys or rewrite.prose or old_title != new_title:
        return [*stacked_series.parents_first(context, [series.name]), *above]
    return [*outdated, *above] if rewrite.changes_stack else outdated


def _hold(context: Context, name: str, rewrite: Rewrite) -> None:
    # One that does not apply today keeps the copy that it has, which is the last that it fitted.
    with suppress(InputError, ConflictError):
        stacked = load_series(context.workspace, name)
        same_pin = stacked.settings.pin.identity == rewrite.series.settings.pin.identity
        if not stacked.held and (rewrite.pin or same_pin):
            trees.build(context, stacked)
            below = b"".join(patch.stored() for patch in stacked.below.values())
            files.write_atomic(stacked.held_file, below)


def _release(context: Context, name: str) -> str | None:
    """Remove the copies that a series does without. Returns a note if it no longer applies."""
    copies = list(context.workspace.series_file(name).parent.glob(HELD_FILES))
    if not copies:
        return None
    try:
        series = load_series(context.workspace, name)
        trees.build(context, series)
    except ConflictError:
        command = f"upstreamer rebase {name} --onto {series.settings.pin.revision}"
        return f"{name} no longer applies on it: run `{command}`"
    except UpstreamerError:  # its own commands report what is wrong with it
        return None
    for path in copies:
        if not (series.held and path == series.held_file):
            path.unlink()
    return None


def _update_checkout(context: Context, series: StoredSeries, commits: CommitsChange) -> list[str]:
    checkout, new = Checkout(context.workspace.checkouts / series.name), commits.new
    if not checkout.exists:
        return []
    if commits.exported_head:
        checkout.mark_exported(commits.exported_head, new.repository, new.tip)
    elif checkout.rebase_file.exists():  # the end of a stopped rebase, whose result was just stored
        checkout.move_to(new.repository, new.pin, new.base, new.tip)
    elif obstacle := _move_unless_in_use(checkout, commits):
        return [
            f"{obstacle}. It was left as it is: `upstreamer apply {series.name} --set-aside` "
            "keeps your commits on a branch and applies the new patches"
        ]
    return []


def _move_unless_in_use(checkout: Checkout, commits: CommitsChange) -> str | None:
    """Returns why the checkout cannot be moved without a loss, or None once it has moved."""
    old, new = commits.old, commits.new
    work = checkout.unexported(old.repository, old.pin, old.tip)
    if work and checkout.unexported(new.repository, new.pin, new.tip):
        return f"the checkout {checkout.path} has unexported changes: {'; '.join(work)}"
    try:
        checkout.require_room(new.repository, new.tip)
        checkout.move_to(new.repository, new.pin, new.base, new.tip)
    except UnexportedError as error:
        return error.message
    return None
