"""Lays out a job for the harness: a fresh tree for each side, what to run, and what to watch."""

import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from upstreamer.evidence import expected_failure
from upstreamer.git.repository import Repository
from upstreamer.harness.shared.credentials import without_forge_tokens
from upstreamer.harness.shared.job import BOOT, Interactive, Job, SideJob
from upstreamer.validate import packages
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Launcher, Validation

_OUR_PACKAGE = str(Path(BOOT).parents[1])
_IMPORTS_DYNAMO = re.compile(
    rb"^[^#\n]*(torch\.optim\.|torch\.compile\b|DistributedDataParallel\()", re.M
)


@dataclass(frozen=True)
class RunPlan:
    """What is to run, with the command line's overrides applied."""

    validation: Validation
    launcher: Launcher
    seeds: Sequence[int]


@dataclass(frozen=True)
class PreparedJob:
    job: Job
    trees: dict[str, str]  # by side
    absent: dict[str, set[str]]  # for each side, the packages that only the other side has


@dataclass(frozen=True)
class OneSide:
    """For the edit loop: only this side runs, in a tree that the caller lays out."""

    name: str
    root: Path
    touched: list[str]  # the paths that the working files change
    interactive: Interactive


def prepare(
    workspace: Workspace,
    cache: Cache,
    series: StoredSeries,
    plan: RunPlan,
    repository: Repository,
    trees: dict[str, str],
    folder: Path,
    only: OneSide | None = None,
    kept: Mapping[str, Path] | None = None,
) -> PreparedJob:
    """`kept` are the sides' folders, if the caller lays those out, and resets them as they run."""
    kept = {only.name: only.root} if only else kept
    upstream, validation = series.upstream, plan.validation
    listings = {name: repository.entries(tree) for name, tree in trees.items()}
    offered = {
        name: packages.importable(listing, upstream.import_path)
        for name, listing in listings.items()
    }
    either = set[str]().union(*offered.values())
    touched = only.touched if only else series.changed_paths
    every_file = set[str]().union(*listings.values())
    patched = packages.patched(every_file, upstream.import_path, touched)

    sides = []
    for name in [only.name] if only else trees:
        root = kept[name] if kept else folder / name / "tree"
        if not kept:
            repository.unpack(trees[name], root)
        roots = [str(root / path) for path in upstream.import_path]
        sides.append(SideJob(name=name, tree=str(root), import_path=roots))
    argv, named = _arguments(validation, workspace.root, every_file)
    if validation.program == "pytest":
        # pytest looks upward for its settings, and must not find the user's own.
        (folder / "pytest.ini").write_text("[pytest]\n")
        # Uncaptured, so that a test that hangs has a log, and its output is a sign of life.
        caches = only.interactive.caches if only else folder / "caches"
        argv = ["--capture=no", "-o", f"cache_dir={caches}/pytest", *argv]
    job = Job(
        program=validation.program,
        argv=argv,
        named=named,
        env=without_forge_tokens(validation.env),
        layout=[validation.ranks],
        once=validation.once,
        device=validation.device,
        launcher=plan.launcher,
        preload=_preload(validation, argv),
        seeds=list(plan.seeds),
        # In interleaved repeats, each before side is a control for the pair ahead of it.
        control=validation.role == "proof" and len(sides) == 2 and len(plan.seeds) == 1,
        own_hash_seed="PYTHONHASHSEED" in {*os.environ, *validation.env},
        timeout=validation.timeout,
        stall=validation.stall,
        end_deadlocks=expected_failure.ends_deadlocks(validation),
        figures={figure.name: figure.regex for figure in validation.figure},
        fails_with=validation.fails_with if validation.program == "command" else None,
        packages=sorted(upstream.packages or either | patched),
        changed=sorted({*touched} & every_file),
        workspace=str(workspace.root),
        # torch writes modules to the temporary folder, and imports them.
        not_inputs=[str(workspace.state), str(cache.root), _OUR_PACKAGE, tempfile.gettempdir()],
        original=str(workspace.root),
        folder=str(folder),
        sides=sides,
        scratch=str(folder),
        interactive=only.interactive if only else None,
        awaits_trees=bool(kept),
    )
    absent = {name: either - own for name, own in offered.items()}
    return PreparedJob(job, trees, absent)


def _arguments(
    validation: Validation, root: Path, in_trees: Collection[str]
) -> tuple[list[str], list[str]]:
    """The arguments, and the workspace's files among them. A folder's name ends in a slash.

    Programs run in the tree, so a path that only the workspace has is made absolute.
    """
    if script := validation.script_path:
        return [str(root / script), *validation.args], [script]
    argv, named = [], []
    for argument in validation.arguments:
        option, path, rest = re.findall(r"(?s)^(--[\w.-]+=|)(.*?)(::.*|)$", argument)[0]
        path = PurePosixPath(path).as_posix()
        inside = "/" in argument and not path.startswith("/") and ".." not in path.split("/")
        ours = inside and path != "." and os.path.exists(root / path)
        if ours and not any(f"{file}/".startswith(f"{path}/") for file in in_trees):
            named.append(f"{path}/" if (root / path).is_dir() else path)
            argument = f"{option}{root / path}{rest}"
        argv.append(argument)
    return argv, named


def _preload(validation: Validation, argv: list[str]) -> list[str]:
    if validation.program == "script" and _IMPORTS_DYNAMO.search(Path(argv[0]).read_bytes()):
        return ["torch._dynamo"]
    return ["pytest"] if validation.program == "pytest" else []


def withheld_notes(env: Mapping[str, str]) -> list[str]:
    """A note on those of a validation's variables that its ranks do not get, if there are any."""
    names = sorted({*env} - {*without_forge_tokens(env)})
    return [f"{', '.join(names)} was withheld, as forge tokens always are"] if names else []


def command_line(job: Job, python: Interpreter) -> tuple[str, ...]:
    starts = {"script": [python.executable, "-u"], "pytest": [python.executable, "-m", "pytest"]}
    return (*starts.get(job.program, ()), *job.argv)


def places(job: Job, python: Interpreter, cache: Cache) -> dict[str, str]:
    """The local folders that a log may name, and what to call each in public."""
    torch_site = [str(Path(python.torch_file).parents[1])] if python.torch_file else []
    return {
        os.path.expanduser("~"): "~",
        python.prefix: "<environment>",
        python.base_prefix: "<python>",
        **dict.fromkeys([*python.sites, *torch_site], "site-packages"),
        str(cache.root): "<cache>",
        _OUR_PACKAGE: "upstreamer",
        job.workspace: "",
        **{side.tree: "" for side in job.sides},
    }
