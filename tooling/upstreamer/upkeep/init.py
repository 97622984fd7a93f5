"""Make a workspace. Files that are already there stay as they are."""

import os
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.locks import Say
from upstreamer.upkeep.nightly_workflow import Workflow, plan_workflow
from upstreamer.workspace.packaged import shipped
from upstreamer.workspace.paths import STATE, Workspace, is_record

_ATTRIBUTES = b"# A patch's line ends are part of its change.\n*.patch -text -whitespace\n"


@dataclass(frozen=True)
class Initialised:
    workspace: Path
    series: list[str]
    kept: list[str]  # files that the workspace has in another version
    workflow: Workflow | None


def init(
    root: Path, say: Say, *, examples: bool, github_actions: bool = False, source: str | None = None
) -> Initialised:
    workspace = Workspace(root)
    # Rendered first, so that bad input leaves nothing behind.
    workflow = plan_workflow(workspace, source) if github_actions else None
    for folder in (workspace.patches, workspace.root / "validation"):
        folder.mkdir(parents=True, exist_ok=True)
    with workspace.in_use(say), workspace.lock(STATE, say):
        if not (attributes := workspace.patches / ".gitattributes").exists():
            files.write_atomic(attributes, _ATTRIBUTES)
        _ignore_state(workspace.root / ".gitignore")
        kept = _copy_examples(workspace) if examples else []
        if workflow and not os.path.lexists(workflow.path):
            files.write_atomic(workflow.path, workflow.text)
        elif workflow and not (
            workflow.path.is_file() and workflow.path.read_bytes() == workflow.text
        ):
            kept.append(workspace.label(workflow.path))
    return Initialised(workspace.root, workspace.series_names(), kept, workflow)


def _ignore_state(path: Path) -> None:
    old = path.read_bytes() if path.exists() else b""
    if STATE.encode() not in [line.strip(b"/ ") for line in old.splitlines()]:
        separator = b"\n" if old and not old.endswith(b"\n") else b""
        files.write_atomic(path, old + separator + f"{STATE}/\n".encode())


def _copy_examples(workspace: Workspace) -> list[str]:
    kept = []
    theirs = [workspace.patches / name for name in workspace.series_names()]
    for top in ("validation", "patches"):
        paths = (path for path in shipped(top).rglob("[!.]*") if "__pycache__" not in path.parts)
        # series.toml comes last, since it is what makes a folder a series.
        for source in sorted(
            filter(Path.is_file, paths), key=lambda path: path.name == "series.toml"
        ):
            inside = top / source.relative_to(shipped(top))
            if is_record(inside):
                continue  # what someone ran in a source checkout is no part of an example
            target = workspace.root / inside
            if target.exists():
                if target.read_bytes() != source.read_bytes():
                    kept.append(workspace.label(target))
            elif not any(target.is_relative_to(folder) for folder in theirs):
                files.write_atomic(target, source.read_bytes())
    return sorted(kept)
