"""Works out what the user means to run, and makes that side ready."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import InputError
from upstreamer.editloop.kept_tree import KeptTree
from upstreamer.editloop.working_files import WorkingFiles, branch_of, top_of
from upstreamer.evidence.run import SideName
from upstreamer.git.checkout import Checkout
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.harness.shared.job import Interactive
from upstreamer.patches import file_kinds
from upstreamer.upstream import trees
from upstreamer.upstream.side_trees import side_trees
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.upstream.whole_trees import build_repository
from upstreamer.validate import native_parts
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.job import OneSide, PreparedJob, prepare
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.validate import check_scripts, choose_validations
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.settings import Validation, as_shell

# For a series that has no validation yet.
_PLAIN_PYTEST = Validation(name="pytest", ranks=1, once=True, pytest=())
_STOPS = re.compile(rb"^[^#\n]*\b(?:breakpoint|set_trace|post_mortem)\(.*", re.M)
_PYTEST_STOPS = {"--pdb", "--trace"}


@dataclass(frozen=True)
class Request:
    series: str | None = None
    side: SideName = "after"
    validation: str | None = None
    clone: Path | None = None
    start: Path = Path()  # where the user is
    options: RunOptions = field(default_factory=RunOptions)


@dataclass(frozen=True)
class Choice:
    """What a request comes to."""

    series: StoredSeries
    validation: Validation  # as the series has it
    side: SideName
    source: Path | None  # the folder whose files run, or None for the stored patches
    stored: SeriesCommits
    working: SeriesCommits  # with those files as the last commit

    @property
    def label(self) -> str:
        origin = f"the files in {self.source}" if self.source else "the stored patches"
        if self.side == "before":
            origin = f"the pin, with any tests that it borrows from {origin}"
        return f"{self.series.name}: {self.validation.name}: {self.side}, from {origin}"


@dataclass(frozen=True)
class ReadySide:
    validation: Validation  # with the command line's changes
    recorder: Recorder
    prepared: PreparedJob
    python: Interpreter
    kept: KeptTree
    update: Callable[[], None]  # makes `kept` whole again after it was tidied


def find_series(context: Context, request: Request) -> tuple[str, Path | None]:
    """The series, and the user's clone if one is named, or the user is in that series' clone."""
    workspace, name = context.workspace, request.series
    clone = None
    if request.clone and (clone := top_of(request.clone)) is None:
        raise InputError(f"{request.clone} is not in the work tree of a git clone")
    here = (request.clone or request.start).resolve()
    if here.is_relative_to(workspace.checkouts):
        parts = here.relative_to(workspace.checkouts).parts
        name = name or ("/".join(parts[:2]) if parts[1:] else None)
    elif not clone and (top := top_of(here)) and not workspace.root.is_relative_to(top):
        clone = top
    if name is None or (clone and not request.clone):
        active, branch = context.select(()), branch_of(clone) if clone else ""
        spellings = {branch.replace("/", "-"), branch.rpartition("/")[2]}
        fitting = [one for one in active if one.partition("/")[2] in spellings] or active
        if name is None and len(fitting) != 1:
            raise InputError(
                "name the series" if active else "there is no active series",
                f"Series: {', '.join(fitting)}."
                if active
                else "Start one with `upstreamer prove`.",
            )
        name = name or fitting[0]
        clone = clone if request.clone or fitting == [name] else None
    workspace.require_series(name)
    return name, clone


def choose(context: Context, request: Request, name: str, clone: Path | None) -> Choice:
    workspace = context.workspace
    with workspace.lock(name, context.say):
        series = load_series(workspace, name)
        validation = _choose_validation(series, request)
        if validation.script:
            check_scripts(workspace, series, [validation.name])
        stored = trees.build(context, series)
    repository, checkout = stored.repository, Checkout(workspace.checkouts / name)
    as_stored = Choice(series, validation, request.side, None, stored, stored)
    with repository.batch():
        working = WorkingFiles.of(clone) if clone else None
        if working and not working.is_copy_of(repository, stored.base):
            if request.clone:
                raise InputError(f"{clone} has none of the source files of {series.upstream_name}")
            working = None
        if working is None and (checkout.path / ".git").exists():
            working = WorkingFiles.of(checkout.path)
        if working is None:
            return as_stored
        is_checkout = working.root == checkout.path
        is_release = bool(series.settings.pin.file) and not is_checkout
        tree = working.as_tree(repository, stored.tip, context.say, is_release=is_release)
        is_edited = tree != repository.tree_of(stored.tip)
        if is_checkout and is_edited and not checkout.made_from(stored.tip):
            if not checkout.unexported():
                return as_stored  # the checkout is only out of date
            context.say("note: the patch files have changed since the checkout was made")
        commit = repository.commit_as_tool(tree, stored.base, "The working files")
    return replace(as_stored, source=working.root, working=replace(stored, commits=(commit,)))


def _choose_validation(series: StoredSeries, request: Request) -> Validation:
    """Unless one is named, the first that this machine can run, and a proof before any other."""
    if request.validation is not None:
        return choose_validations(series, [request.validation])[0]

    def drawbacks(validation: Validation) -> tuple[bool, bool, bool]:
        ranks = request.options.overrides.ranks or validation.ranks
        shortage = DEVICES[validation.device].take(ranks, validation.env)[1]
        return bool(shortage), validation.role == "guard", validation.role == "new"

    return min(series.settings.validation, key=drawbacks, default=_PLAIN_PYTEST)


@contextmanager
def made_ready(
    context: Context,
    choice: Choice,
    options: RunOptions,
    arguments: Sequence[str] = (),
    debug_rank: int | None = None,
    *,
    saves_new: bool = False,
) -> Iterator[ReadySide]:
    """Raises ConflictError if a setup patch does not fit, and BuildError."""
    series, working, repository = choice.series, choice.working, choice.stored.repository
    validation = _with_arguments(choice, arguments)
    recorder = Recorder(context, series, working, validation, options)
    plan, key = recorder.plan(), (validation.name, choice.side)
    with (
        KeptTree.open(context, series.name, repository, *key, saves_new=saves_new) as kept,
        files.scratch(context.cache.scratch) as folder,
    ):
        with repository.batch():
            tree_ids = recorder.whole_trees(_trees(choice, validation))
            python = recorder.environment(tree_ids["after"], tree_ids["before"]).python
            touched = repository.changed_paths(working.base, working.tip)
            wishes = Interactive(
                caches=str(kept.folder / "caches"),
                added_arguments=len(arguments),
                debug_rank=debug_rank,
                expects_debugger=debug_rank is not None or _may_stop(context, working, validation),
            )
            one = OneSide(choice.side, kept.root, touched, wishes)
            workspace, cache = context.workspace, context.cache
            prepared = prepare(workspace, cache, series, plan, repository, tree_ids, folder, one)
            update = partial(_update, context, kept, choice, plan.validation, prepared, python)
            update()
        yield ReadySide(plan.validation, recorder, prepared, python, kept, update)


def _with_arguments(choice: Choice, arguments: Sequence[str]) -> Validation:
    validation, added = choice.validation, [_in_copy(word, choice.source) for word in arguments]
    if validation.program == "pytest":  # where the test files that are lent are looked for
        return structs.replace(validation, pytest=(*validation.arguments, *added), args=())
    return structs.replace(validation, args=(*validation.args, *added))


def _in_copy(argument: str, source: Path | None) -> str:
    """A path to one of the working files, as the user's shell has it, becomes the copy's."""
    option, path, rest = re.findall(r"(?s)^(--[\w.-]+=|)(.*?)(::.*|)$", argument)[0]
    is_path = ("/" in path or "." in path) and os.path.exists(path)
    if source and is_path and (real := Path(path).resolve()).is_relative_to(source):
        return f"{option}{real.relative_to(source)}{rest}"
    return argument


def _trees(choice: Choice, validation: Validation) -> dict[str, str]:
    if validation.role == "new":  # it has no before side, but the user may want to see why
        validation = structs.replace(validation, role="proof")
    before, after = side_trees(choice.series, choice.working, validation)
    lends = validation.role == "proof" and validation.tests_from_patch is not False
    if lends and _changes_only_tests(choice.working) and not _changes_only_tests(choice.stored):
        before = after  # the test is written, and the fix is yet to come
    return {"before": before, "after": after}


def _changes_only_tests(built: SeriesCommits) -> bool:
    changed = built.repository.changed_paths(built.base, built.tip)
    return bool(changed) and not any(map(file_kinds.can_be_tested, changed))


def _may_stop(context: Context, working: SeriesCommits, validation: Validation) -> bool:
    """Whether the arguments, the script or a line that the pin lacks call for the debugger."""
    if validation.program == "pytest" and _PYTEST_STOPS.intersection(validation.arguments):
        return True
    repository = working.repository
    for path, (old, new) in repository.changes(working.base, working.tip).items():
        stops = _STOPS.findall(repository.content(new)) if path.endswith(".py") else []
        if stops and stops != _STOPS.findall(repository.content(old)):
            return True
    named = (context.workspace.root / word.partition("::")[0] for word in validation.arguments)
    scripts = (path for path in named if path.suffix == ".py" and os.path.isfile(path))
    return any(_STOPS.search(script.read_bytes()) for script in scripts)


def _update(
    context: Context,
    kept: KeptTree,
    choice: Choice,
    validation: Validation,
    prepared: PreparedJob,
    python: Interpreter,
) -> None:
    """Bring the copy up to date. A build runs in it, so it is as incremental as the upstream's."""
    upstream, built, tree = choice.series.upstream, choice.working, prepared.trees[choice.side]
    command, recipe = validation.build_command(upstream), list[object]()
    patched: set[str] = set()
    if overlays := validation.overlays(upstream):
        patched.update(
            *(built.repository.changed_paths(built.pin, t) for t in prepared.trees.values())
        )
        recipe = [sorted(patched), upstream.import_path, prepared.job.packages]
    elif command:
        recipe = [built.pin, command, sorted(validation.env.items())]
    if recipe:
        recipe += [python.prefix, python.version, sorted(python.installed.items())]

    def complete(is_new: bool) -> None:
        if overlays and is_new:
            native_parts.overlay(prepared, upstream.import_path, python, patched)
        elif command and not overlays:
            context.say(f"building: {as_shell(command)}")
            history = build_repository(context, choice.series)
            with native_parts.in_repository(history, kept.root, tree):
                native_parts.run_build(command, kept.root, python, validation.env)

    kept.update(tree, files.short_hash(*recipe), complete)
