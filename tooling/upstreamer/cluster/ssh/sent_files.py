"""The workspace, as the far end gets it.

Only programs and what a validation `needs` go with their content, since the rest may be large or
private. Every other file goes as an empty one. A program then finds the same names there, and if it
reads such a file, the run records a hash that is stale at home. So it cannot pass for the bug.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from upstreamer.cluster import snapshot
from upstreamer.cluster.ssh.order import holds_token, token_refusal
from upstreamer.workspace.context import Context
from upstreamer.workspace.settings import Validation


class SentFile(Struct, frozen=True):
    path: bytes
    data: bytes = b""
    mode: int = 0o600
    is_folder: bool = False
    link: bytes | None = None  # the target, of a link to a folder

    def write(self, root: Path) -> None:
        path = root / os.fsdecode(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.link:
            path.symlink_to(os.fsdecode(self.link))
        elif self.is_folder:
            path.mkdir()
        else:
            path.write_bytes(self.data)
            path.chmod(self.mode)


def gather(
    context: Context, copy: Path, validations: Sequence[Validation], skip: Collection[Path]
) -> list[SentFile]:
    """`copy` is the workspace's snapshot, and `skip` are the folders that it left out."""
    root = context.workspace.root
    in_copy = {path.relative_to(copy): path for path in copy.rglob("*")}
    sources = {name: path for name, path in in_copy.items() if not path.is_symlink()}
    for needed in (path for validation in validations for path in validation.needed_paths):
        if not needed.startswith(("/", "~")):
            paths = [root / needed, *(root / needed).rglob("*")]
            sources = {path.relative_to(root): path for path in paths if path.exists()} | sources
    scripts = {validation.script_path for validation in validations}
    names = {*_names_in(root, skip), *in_copy, *sources}
    sent = []
    parents = {folder for name in names for folder in name.parents}
    for name in sorted(names - parents):
        path, data = root / name, b""
        if os.path.isdir(path):
            link = os.fsencode(path.readlink()) if path.is_symlink() else None
            sent.append(SentFile(os.fsencode(name), is_folder=True, link=link))
        elif os.path.isfile(path):
            if name in sources and holds_token(data := sources[name].read_bytes()):
                if str(name) in scripts:
                    raise token_refusal(str(name))
                context.say(f"note: {name} is not sent, since it holds a forge token")
                data = b""
            sent.append(SentFile(os.fsencode(name), data, path.stat().st_mode & 0o777))
    return sent


def _names_in(root: Path, skip: Collection[Path]) -> Iterator[Path]:
    """But for the insides of repositories and environments, which are never a run's inputs."""
    for parent, folders, files in os.walk(root):
        here = Path(parent)
        kept = [name for name in folders if name != "__pycache__" and here / name not in skip]
        yield from ((here / name).relative_to(root) for name in (*kept, *files))
        folders[:] = [
            name for name in kept if name != ".git" and not snapshot.is_environment(here / name)
        ]
