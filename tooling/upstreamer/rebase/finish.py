"""Store a rebased series. This is the only step of a rebase that changes its files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from msgspec import structs

from upstreamer.base.errors import ConflictError, InputError
from upstreamer.editing import transaction
from upstreamer.evidence.rebase_report import RebaseReport
from upstreamer.patches.outline import Outline
from upstreamer.patches.patch import Patch
from upstreamer.rebase import landed_part
from upstreamer.rebase.explain_conflict import edits_of
from upstreamer.rebase.plan import Plan, Planner
from upstreamer.upstream import trees, unshipped
from upstreamer.upstream.side_trees import carry_setup, side_trees
from upstreamer.workspace.backports import hash_of
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.rewrite import Rewrite, name_patches

if TYPE_CHECKING:  # slow to load, and most rebases run no validation
    from upstreamer.rebase.recheck import Rechecker

_ACTIVE = {"state": "active", "landed_in": None, "released_in": None, "reason": None}


@dataclass(frozen=True)
class RebasedPatches:
    """The patches at the destination, and the trees before and after them."""

    patches: Sequence[Patch]
    onto: str
    tip: str


def merged_patches(planner: Planner, plan: Plan) -> RebasedPatches:
    """Of a plan in which every patch has merged."""
    series, onto = planner.series, str(plan.onto)
    patches = [
        replace(
            series.patches[planner.names[at]],
            diff=unshipped.whole_diff(planner.to.repository, old, new, series.context),
        )
        for at, old, new in zip(plan.kept, (onto, *plan.trees), plan.trees, strict=False)
    ]
    return RebasedPatches(patches, onto, str(plan.tip))


def mark_landed(
    context: Context, series: StoredSeries, report: RebaseReport, why: str | None
) -> None:
    keys = {"state": "landed", "landed_in": report.landed_in, "released_in": report.released_in}
    if series.settings.state != "landed":
        keys["reason"] = why
    elif report.edited_in:  # if the user retired it by hand, it still rests on their word
        del keys["landed_in"]
    if (planned := Rewrite(series, series.patches, keys=keys)).changed_keys:
        transaction.commit(context, planned)


def mark_active(context: Context, series: StoredSeries) -> None:
    transaction.commit(context, Rewrite(series, series.patches, keys=_ACTIVE))


def at_destination(
    planner: Planner, parent: str | None, patches: Sequence[Patch] = ()
) -> StoredSeries:
    """The series with its new pin and parent, and these patches."""
    to, series, below = planner.to, planner.stored, {}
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
    planner: Planner, parent: str | None, result: RebasedPatches
) -> tuple[StoredSeries, trees.SeriesCommits, dict[str, Patch]]:
    """The series as it would be stored, its commits, and the setup patches that came along."""
    new = at_destination(planner, parent, result.patches)
    built = trees.build_on(planner.to.repository, planner.to.commit, new)
    trees.require_same_files(built, result.onto, result.tip)
    setup = _carry_setup(planner, built)
    return replace(new, setup={**planner.stored.setup, **setup}), built, setup


def store(
    planner: Planner,
    parent: str | None,
    result: RebasedPatches,
    report: RebaseReport,
    rechecker: "Rechecker | None",
) -> RebaseReport:
    old, context = planner.stored, planner.to.context
    new, built, setup = rebased(planner, parent, result)
    if rechecker:
        rechecker.require(planner, new, built)
    notes = [*report.notes, *_strayed(planner, new, built), *trees.notes(new, built)]
    notes += _validation_notes(old, new, built)

    keys: dict[str, str | None] = {}
    if parent != old.parent:
        keys["depends_on"] = parent
        notes.append(f"{old.parent} has landed, so this series is no longer stacked on it")
    if report.tracks != old.settings.tracks:
        keys["tracks"] = report.tracks
        notes.append(
            f"`rebase` follows {report.tracks} from now on; `--onto nightly` ends that"
            if report.tracks
            else "`rebase` follows the nightly again"
        )
    if report.backport_of:
        subjects = {patch.subject for patch in planner.series.patches.values()}
        is_plain_copy = all(patch.subject in subjects for patch in new.patches.values())
        keys["backport_of"] = report.backport_of
        keys["original_hash"] = hash_of(planner.series.patches.values())
        keys["copy_hash"] = hash_of(new.patches.values()) if is_plain_copy else None
    moves = new.settings.pin != old.settings.pin
    # A landing that was found says nothing of a state that lacks it. One set by hand is kept.
    if old.settings.state == "landed" and (
        report.taken_back_in or (moves and old.settings.landed_in)
    ):
        keys.update(_ACTIVE)
        notes.append("it is active again")
    planned = Rewrite(old, new.patches, setup, new.settings.pin if moves else None, keys)
    was = planner.to.build(old) if report.backport_of else planner.built
    notes += landed_part.keep(planner, report)
    notes += transaction.commit(context, planned, transaction.CommitsChange(was, built))
    return structs.replace(report, notes=tuple(dict.fromkeys(notes)))


def _carry_setup(planner: Planner, built: trees.SeriesCommits) -> dict[str, Patch]:
    """The setup patches that merge cleanly, as they apply at the destination."""
    to, series = planner.to, planner.series
    carried: dict[str, Patch] = {}
    for validation in series.settings.validation:
        at_pin, there = (to.repository.tree_of(commits.base) for commits in (planner.built, built))
        with suppress(ConflictError):  # `_validation_notes` reports it
            for step in carry_setup(to.merger, series, validation, at_pin, there, to.label):
                if step.target == there:  # it changes nothing now, and no patch can be empty
                    break
                diff = to.repository.diff(there, step.target, series.context)
                carried.setdefault(step.patch, replace(series.setup[step.patch], diff=diff))
                there = step.target
    return carried


def _validation_notes(
    old: StoredSeries, new: StoredSeries, built: trees.SeriesCommits
) -> list[str]:
    notes = []
    for validation in new.settings.validation:
        try:
            if validation.setup:
                side_trees(new, built, validation)
        except (ConflictError, InputError) as error:
            notes.append(f"the validation {validation.name} will be inconclusive: {error.message}")
        was, now = old.settings.needs(validation), new.settings.needs(validation)
        if keys := [k for k in Needs.__struct_fields__ if getattr(was, k) != getattr(now, k)]:
            notes.append(f"another [[override]] applies now, or none: it changes {', '.join(keys)}")
    return notes


def _strayed(planner: Planner, new: StoredSeries, built: trees.SeriesCommits) -> list[str]:
    """Git merges by lines, so a change follows its lines into another function without a word."""
    repository = planner.to.repository

    def changed(series: StoredSeries, commits: trees.SeriesCommits) -> dict[str, set[str]]:
        functions: dict[str, set[str]] = {}
        for patch, parent in zip(
            series.patches.values(), (commits.base, *commits.commits), strict=False
        ):
            for file in patch.diff.files:
                content = repository.content(
                    repository.entry(repository.tree_of(parent), file.old_path)
                )
                outline = Outline(file.old_path, content)
                edits = (edit for edit in edits_of(file) if edit.removed)
                names = (outline.enclosing(edit.at) for edit in edits)
                functions.setdefault(patch.subject, set()).update(filter(None, names))
        return functions

    was, now = changed(planner.series, planner.source), changed(new, built)
    return [
        f"{subject!r} now changes {', '.join(sorted(gained))} in place of {', '.join(sorted(lost))}"
        for subject in now
        if (lost := was.get(subject, set()) - now[subject])
        and (gained := now[subject] - was[subject])
    ]
