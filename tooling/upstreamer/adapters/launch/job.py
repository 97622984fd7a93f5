"""Lays out a job for the harness: a fresh tree for each side, and what to watch."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.store.cache import Cache
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.harness.protocol import BOOT, Job, SideJob
from upstreamer.model import packages
from upstreamer.model.evidence import SIDES
from upstreamer.model.series import Validation

_OUR_PACKAGE = str(Path(BOOT).parents[1])


@dataclass(frozen=True)
class Prepared:
    job: Job
    trees: dict[str, str]  # by side, as are the packages that only the other side has
    absent: dict[str, set[str]]


def prepare(
    workspace: Workspace,
    cache: Cache,
    series: StoredSeries,
    validation: Validation,
    repository: Repository,
    tree_ids: tuple[str, str],
    folder: Path,
) -> Prepared:
    upstream = series.upstream
    trees: dict[str, str] = dict(zip(SIDES, tree_ids, strict=True))
    listings = {name: repository.entries(tree) for name, tree in trees.items()}
    offered = {
        name: packages.importable(listing, upstream.import_path)
        for name, listing in listings.items()
    }
    either = offered["before"] | offered["after"]
    touched = [path for patch in series.patches.values() for path in patch.diff.paths]
    every_file = {*listings["before"], *listings["after"]}
    patched = packages.patched(every_file, upstream.import_path, touched)

    sides = []
    for name, tree in trees.items():
        root = folder / name / "tree"
        repository.unpack(tree, root)
        roots = [str(root / each) for each in upstream.import_path]
        sides.append(SideJob(name=name, folder=str(root.parent), tree=str(root), import_path=roots))
    # Hiding the GPUs makes sure that what is recorded as a CPU run is one.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if validation.device == "cpu" else {}
    job = Job(
        script=str(workspace.root / validation.script_path),
        args=list(validation.args),
        env={**validation.env, **hidden},
        ranks=validation.ranks,
        device=validation.device,
        timeout=validation.timeout,
        stall=validation.stall,
        packages=sorted(upstream.packages or either | patched),
        workspace=str(workspace.root),
        # torch writes modules to the temporary folder, and imports them.
        not_helpers=[str(workspace.state), str(cache.root), _OUR_PACKAGE, tempfile.gettempdir()],
        distributions=series.settings.needs(validation).distributions,
        sides=sides,
    )
    return Prepared(job, trees, {name: either - own for name, own in offered.items()})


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
        job["workspace"]: "",
        **{side["tree"]: "" for side in job["sides"]},
    }
