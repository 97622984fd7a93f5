"""Store a rebased series. This is the only step of a rebase that changes its files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from upstreamer.adapters.git.apply import apply_diff
from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.store import rewrite
from upstreamer.adapters.store.rewrite import Rewrite, name_patches
from upstreamer.adapters.store.series import StoredSeries, load_series
from upstreamer.model.definitions import Outline
from upstreamer.model.environment import Needs
from upstreamer.model.errors import ConflictError, InputError
from upstreamer.model.patch import Patch
from upstreamer.model.rebase import Report
from upstreamer.ops import stacks, trees
from upstreamer.ops.context import Context
from upstreamer.ops.rebase.explain import edits_of
from upstreamer.ops.rebase.plan import Planner
from upstreamer.ops.rebase.prove import Prover


@dataclass(frozen=True)
class Result:
    """The patches at the destination, and the trees before and after them."""

    patches: Sequence[Patch]
    onto: str
    tip: str


def mark_landed(context: Context, series: StoredSeries, landed_in: str | None) -> None:
    if (series.settings.state, series.settings.landed_in) != ("landed", landed_in):
        keys = {"state": "landed", "landed_in": landed_in}
        keys.update({} if series.settings.state == "landed" else {"reason": None})
        rewrite.store(context.workspace, Rewrite(series, series.patches, keys=keys))


def at_destination(
    planner: Planner, parent: str | None, patches: Sequence[Patch] = ()
) -> StoredSeries:
    """The series with its new pin and parent, and these patches."""
    to, series, below = planner.to, planner.series, {}
    if parent:
        stacked_on = to.planned.get(parent) or load_series(to.context.workspace, parent)
        if stacked_on.settings.pin.identity != to.pin.identity:
            raise InputError(f"{parent}, which {series.name} is stacked on, is not on {to.label}")
        below = stacked_on.stack
    pin = series.settings.pin if series.settings.pin.identity == to.pin.identity else to.pin
    settings = structs.replace(series.settings, pin=pin, depends_on=parent)
    named = name_patches(series, patches)
    return replace(series, settings=settings, patches=named, below=below, held=False)


def rebased(
    planner: Planner, parent: str | None, result: Result
) -> tuple[StoredSeries, trees.Built, dict[str, Patch]]:
    """The series as it would be stored, its commits, and the setup patches that came along."""
    new = at_destination(planner, parent, result.patches)
    built = trees.build_on(planner.to.repository, planner.to.commit, new)
    trees.require_same_files(built, result.onto, result.tip)
    setup = _carry_setup(planner, built)
    return replace(new, setup={**planner.series.setup, **setup}), built, setup


def store(
    planner: Planner, parent: str | None, result: Result, report: Report, prover: Prover | None
) -> Report:
    old, context = planner.series, planner.to.context
    new, built, setup = rebased(planner, parent, result)
    if prover:
        prover.require(planner, new, built)
    notes = [*report.notes, *_strayed(planner, new, built), *trees.notes(new, built)]
    notes += _validation_notes(old, new, built)

    keys: dict[str, str | None] = {}
    if parent != old.parent:
        keys["depends_on"] = parent
        notes.append(f"{old.parent} has landed, so this series is no longer stacked on it")
    moves = new.settings.pin != old.settings.pin
    # A landing that was found says nothing of a state that lacks it. One set by hand is kept.
    if old.settings.state == "landed" and (
        report.taken_back_in or (moves and old.settings.landed_in)
    ):
        keys.update(state="active", landed_in=None, reason=None)
        notes.append("it is active again")
    planned = Rewrite(old, new.patches, setup, new.settings.pin if moves else None, keys)
    if moves or keys or planned.changes_patches:
        stacks.hold_for_children(context, old, moving=moves)
        context.workspace.set_description_aside(old.name)
        rewrite.store(context.workspace, planned)
    stacks.release_hold(context, old.name)
    if (checkout := Checkout(context.workspace.checkouts / old.name)).exists:
        checkout.move_to(built.repository, built.pin, built.base, built.tip)
    return structs.replace(report, notes=tuple(dict.fromkeys(notes)))


def _carry_setup(planner: Planner, built: trees.Built) -> dict[str, Patch]:
    """The setup patches that merge cleanly, as they apply at the destination."""
    to, series = planner.to, planner.series
    carried: dict[str, Patch] = {}
    for validation in series.settings.validation:
        before, now = (to.objects.tree_of(each.base) for each in (planner.built, built))
        for name in validation.setup:
            try:
                after = apply_diff(to.repository, before, series.setup[name].diff)
            except ConflictError:
                break
            merged = to.merger.merge(before, now, after).tree
            if merged is None or merged == now:
                break
            diff = to.repository.diff(now, merged, series.context)
            carried.setdefault(name, replace(series.setup[name], diff=diff))
            before, now = after, merged
    return carried


def _validation_notes(old: StoredSeries, new: StoredSeries, built: trees.Built) -> list[str]:
    notes = []
    for validation in new.settings.validation:
        try:
            if validation.setup:
                trees.side_trees(new, built, validation)
        except (ConflictError, InputError) as error:
            notes.append(f"the validation {validation.name} will be inconclusive: {error.message}")
        was, now = old.settings.needs(validation), new.settings.needs(validation)
        if keys := [k for k in Needs.__struct_fields__ if getattr(was, k) != getattr(now, k)]:
            notes.append(f"another [[override]] applies now, or none: it changes {', '.join(keys)}")
    return notes


def _strayed(planner: Planner, new: StoredSeries, built: trees.Built) -> list[str]:
    """Git merges by lines, so a change follows its lines into another function without a word."""
    objects = planner.to.objects

    def changed(series: StoredSeries, made: trees.Built) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for patch, parent in zip(series.patches.values(), (made.base, *made.commits), strict=False):
            for file in patch.diff.files:
                content = objects.content(objects.entry(objects.tree_of(parent), file.old_path))
                outline = Outline(file.old_path, content)
                edits = (edit for edit in edits_of(file) if edit.removed)
                names = (outline.enclosing(edit.at) for edit in edits)
                found.setdefault(patch.subject, set()).update(filter(None, names))
        return found

    was, now = changed(planner.series, planner.source), changed(new, built)
    return [
        f"{subject!r} now changes {', '.join(sorted(gained))} in place of {', '.join(sorted(lost))}"
        for subject in now
        if (lost := was.get(subject, set()) - now[subject])
        and (gained := now[subject] - was[subject])
    ]
