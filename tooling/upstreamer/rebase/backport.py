"""Copy a series to another branch or release, and copy it again once the original has changed.

A new copy starts as a series with no patch, on its destination. The original's patches are then
rebased into it, in the same way as when it is brought up to date. So a copy has all of its patches
or none, and one with none is removed unless it waits for a conflict to be resolved.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from msgspec import structs

from upstreamer.base import files, text
from upstreamer.base.errors import InputError, UnexportedError
from upstreamer.base.names import as_input_error, split_series
from upstreamer.editing import transaction
from upstreamer.editing.apply import refuse_during_rebase, refuse_unexported, show
from upstreamer.evidence.rebase_report import RebaseReport
from upstreamer.evidence.revisions import changed_lines
from upstreamer.git.checkout import Checkout
from upstreamer.patches.patch import Patch
from upstreamer.rebase import finish, stopped
from upstreamer.rebase.destination import Destination, open_destination
from upstreamer.rebase.plan import Planner
from upstreamer.upstream import resolve, tracking, trees
from upstreamer.workspace import backports, tomlfile
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.rewrite import Rewrite, set_pin, settle

Winner = Literal["original", "copy"]
_NOT_COPIED = (
    *("state", "reason", "landed_in", "released_in", "original_hash", "copy_hash"),
    *("pull_request", "ticked", "patches", "tracks", "depends_on"),
)


def backport(
    context: Context,
    original_name: str,
    name: str,
    revision: str | None,
    use: Winner | None = None,
    *,
    reapply: bool = False,
) -> RebaseReport:
    """`name` is a new series, or a copy to bring up to date. `use` decides if that was edited."""
    workspace = context.workspace
    original = load_series(workspace, original_name)
    with as_input_error():
        if split_series(name)[0] != original.upstream_name:
            raise InputError(f"{name} belongs to another upstream than {original.name}")
    if not original.patches:
        raise InputError(f"{original.name} has no patch to copy")
    with context.working(), workspace.lock(name, context.say):
        if workspace.series_file(name).exists():
            settle(workspace, name)
            return _update(context, original, name, revision, use, reapply=reapply)
        _create(context, original, name, revision)
        try:
            return _copy_patches(context, original, load_series(workspace, name), reapply=reapply)
        finally:
            tidy_up(context, name)


def planner_for(to: Destination, original: StoredSeries, copy: StoredSeries) -> Planner:
    """Plans to merge the original's patches, and to store them in the copy."""
    patches = backports.copied_patches(original, is_stacked=bool(copy.parent))
    source = replace(original, name=copy.name, patches=patches)
    if not copy.parent:
        source = replace(source, below={})
    if copy.patches:  # its setup patches are its own by now
        source = replace(source, settings=structs.replace(source.settings, validation=()))
    return Planner(to, source, stored=copy)


def abort(context: Context, name: str) -> list[str]:
    """Give up a backport that stopped at a conflict. Returns notes."""
    notes = stopped.abort(context, name)
    with context.editing(name) as copy:
        if copy.patches:
            try:
                show(Checkout(context.workspace.checkouts / name), trees.build(context, copy))
            except UnexportedError:
                notes.append("the checkout shows the original's commits, until the next `apply`")
        return notes + tidy_up(context, name)


def tidy_up(context: Context, name: str) -> list[str]:
    """Remove a copy that got no patches, but nothing that the user has added. Returns notes."""
    workspace, notes = context.workspace, []
    copy, checkout = load_series(workspace, name), Checkout(workspace.checkouts / name)
    if copy.patches or checkout.rebase_file.exists():
        return []
    if checkout.exists and checkout.irreplaceable():
        notes.append(f"the checkout {workspace.label(checkout.path)} stays, with your work")
    else:
        files.remove_atomic(checkout.path)
    there = (path for path in copy.folder.rglob("*") if path.is_file())
    now = {path.relative_to(copy.folder).as_posix(): path.read_bytes() for path in there}
    with suppress(InputError):
        original = load_series(workspace, str(copy.settings.original(copy.upstream_name)))
        if now == _first_files(original, copy.settings.pin, copy.settings.tracks, copy.parent):
            files.remove_atomic(copy.folder)
            return notes
    kept = workspace.state / "aborted" / f"{name}-{files.short_hash(sorted(now.items()))[:8]}"
    for file, data in now.items():
        files.write_atomic(kept / file, data)
    files.remove_atomic(copy.folder)
    return [*notes, f"the series' files, which you may have edited, are in {workspace.label(kept)}"]


def keep_links(context: Context, old: StoredSeries, new: StoredSeries, *, by_hand: bool) -> None:
    """After a rebase, have the hashes that matched the old patches match the new ones.

    Where the user resolved a conflict `by_hand`, that holds only if the same lines change.
    """

    def is_same_change(was: Iterable[Patch], now: Iterable[Patch]) -> bool:
        was_lines, now_lines = ([changed_lines(p.diff) for p in side] for side in (was, now))
        return not by_hand or was_lines == now_lines

    was, now = old.patches.values(), new.patches.values()
    if new.settings.copy_hash == backports.hash_of(was) and is_same_change(was, now):
        _set(context, new, copy_hash=backports.hash_of(now))
    for name in backports.copies_of(context.workspace, new.name):
        with suppress(InputError):  # its own commands report what is wrong with it
            copy = load_series(context.workspace, name)
            was, now = (
                backports.copied_patches(series, is_stacked=bool(copy.parent)).values()
                for series in (old, new)
            )
            if copy.settings.original_hash == backports.hash_of(was) and is_same_change(was, now):
                # Patches that have landed leave the original, and the copy still needs them.
                holds_more = {"copy_hash": None} if len(now) < len(was) else {}
                with context.editing(name) as copy:
                    _set(context, copy, original_hash=backports.hash_of(now), **holds_more)


def _set(context: Context, series: StoredSeries, **keys: str | None) -> None:
    transaction.commit(context, Rewrite(series, series.patches, keys=keys))


def _create(context: Context, original: StoredSeries, name: str, revision: str | None) -> None:
    folder = context.workspace.series_file(name).parent
    if revision is None:
        raise InputError(f"there is no series {name} yet", "Say with --onto where it should go.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{context.workspace.label(folder)} already exists", "Choose another name."
        )
    pin = resolve.destination(context, original.upstream_name, original.upstream, revision)
    tracks = tracking.line_of_copy(context, original, revision, pin)
    parent = _copy_of_parent(context, original, revision, pin, tracks)
    with files.staged(folder) as staging:
        for file, data in _first_files(original, pin, tracks, parent).items():
            files.write_atomic(staging / file, data)


def _first_files(
    original: StoredSeries, pin: Pin, tracks: str | None, parent: str | None
) -> dict[str, bytes]:
    """The original's settings, prose and setup patches, but nothing that happened to it."""
    settings = original.settings

    def change(document: Any) -> None:
        keys = {"state": "active", "backport_of": original.name}
        tomlfile.assign(document, {**dict.fromkeys(_NOT_COPIED), **keys})
        tomlfile.assign(document, {"tracks": tracks, "depends_on": parent})
        set_pin(document, pin)
        link = str(settings.pull_request)
        if re.match(r"https?://", link) and link not in settings.related:
            tomlfile.append(document, "related", [link])

    source = text.unix_lines(text.read_text(original.folder / "series.toml", original.name))
    names = [*original.setup, *(path.name for path in original.folder.glob("*.md"))]
    copied = {file: (original.folder / file).read_bytes() for file in names}
    return {**copied, "series.toml": tomlfile.edited(source, change).encode()}


def _copy_of_parent(
    context: Context, original: StoredSeries, revision: str, pin: Pin, tracks: str | None
) -> str | None:
    """The series to stack the copy on: a copy of the original's parent, in the same place."""
    names = backports.copies_of(context.workspace, original.parent) if original.parent else ()
    copies = (load_series(context.workspace, name) for name in names)
    active = [copy for copy in copies if copy.settings.state == "active" and copy.patches]
    if same_pin := [copy for copy in active if copy.settings.pin.identity == pin.identity]:
        return same_pin[0].name
    if same_line := [copy for copy in active if copy.settings.tracks == tracks]:
        raise InputError(
            f"the copy belongs on {same_line[0].name}, and that is not on {pin.label}",
            f"Run `upstreamer rebase {same_line[0].name} --onto {revision}` first.",
        )
    return None


def _update(
    context: Context,
    original: StoredSeries,
    name: str,
    revision: str | None,
    use: Winner | None,
    *,
    reapply: bool,
) -> RebaseReport:
    """The copy stays on its pin. It may get a new original if the old one is gone, or renamed."""
    workspace = context.workspace
    copy, checkout = load_series(workspace, name), Checkout(workspace.checkouts / name)
    settings, link = copy.settings, backports.link_of(workspace, copy)
    if (
        link is None
        or name == original.name
        or (link.original != original.name and link.state != "gone")
    ):
        message = f"{name} already exists, and is no backport of {original.name}"
        raise InputError(message, "Choose another name.")
    refuse_during_rebase(checkout, name)
    if settings.state != "active":
        raise InputError(f"{name} is {settings.state}", "Choose another name for a new copy.")
    if revision is not None:
        pin = resolve.destination(context, copy.upstream_name, copy.upstream, revision)
        if tracking.line_of_copy(context, original, revision, pin) != settings.tracks:
            raise InputError(
                f"{name} already exists, and tracks {settings.tracks or resolve.NIGHTLY}",
                f"Choose another name, or run `upstreamer rebase {name} --onto {revision}`.",
            )
    patches = backports.copied_patches(original, is_stacked=bool(copy.parent))
    now = backports.hash_of(patches.values())
    if copy.patches and use != "original" and (use == "copy" or settings.original_hash == now):
        _set(context, copy, backport_of=original.name, original_hash=now)
        return RebaseReport(
            outcome="clean",
            pin=original.settings.pin,
            onto=settings.pin,
            tracks=settings.tracks,
            backport_of=original.name,
            notes=("its patches stay as they are, and count as up to date",),
        )
    if not link.is_edited:
        return _copy_patches(context, original, copy, reapply=reapply)
    if use is None:
        raise InputError(
            f"{name} holds changes that {original.name} lacks, and copying again would lose them",
            "Port the new change by hand and add `--use copy`, or replace the patches with "
            "`--use original`.",
        )
    built = trees.build(context, copy)
    refuse_unexported(checkout, name, built, "and backport then")
    show(checkout, built)
    kept = f"its earlier patches are on the branch {checkout.keep(built.tip, 'replaced')}"
    report = _copy_patches(context, original, copy, reapply=reapply)
    return structs.replace(report, notes=(*report.notes, f"{kept} of its checkout"))


def _copy_patches(
    context: Context, original: StoredSeries, copy: StoredSeries, *, reapply: bool
) -> RebaseReport:
    checkout = Checkout(context.workspace.checkouts / copy.name)
    with open_destination(context, copy.upstream_name, copy.settings.pin) as to:
        built, planner = to.build(copy), planner_for(to, original, copy)
        refuse_unexported(checkout, copy.name, built, "and backport then")
        plan = planner.plan(to.repository.tree_of(built.base), reapply=reapply)
        report = structs.replace(
            plan.report, tracks=copy.settings.tracks, backport_of=original.name
        )
        if report.landed_in:
            return report
        report = structs.replace(report, notes=(*report.notes, *_notes(original, copy)))
        checkout.require_room(to.repository, str(plan.onto), *plan.trees)
        if report.outcome == "conflict":
            return stopped.InCheckout(planner, None).begin(
                replace(plan, report=report), copy.parent
            )
        return finish.store(
            planner, copy.parent, finish.merged_patches(planner, plan), report, None
        )


def _notes(original: StoredSeries, copy: StoredSeries) -> list[str]:
    notes = []
    if original.below and not copy.parent:
        notes.append(f"it also holds what it needs of {original.parent}, which has no copy there")
    own = {validation.name for validation in copy.settings.validation}
    if lacking := [new.name for new in original.settings.validation if new.name not in own]:
        notes.append(f"it lacks the validation {', '.join(lacking)} of {original.name}")
    return notes
