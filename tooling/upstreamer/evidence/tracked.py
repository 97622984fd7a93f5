"""The records under patches/, which git tracks: runs, publications and conflict resolutions.

Each is a JSON file `STEM.HASH.json` that is never rewritten. Its name holds a hash of its content,
so two people can never write different files under one name, and an edit is noticed. The hash is
of the data and not of its spelling: other line ends or a JSON formatter do no harm.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec

from upstreamer.base import files, jsontext
from upstreamer.base.errors import UnavailableError
from upstreamer.git.command import git
from upstreamer.git.ignored import ignored_paths
from upstreamer.workspace.paths import EVIDENCE, PUBLISHED, RESOLUTIONS, Workspace, clone_root

_NAME = re.compile(r"([^.].*)\.([0-9a-f]{12})\.json")
_UNIGNORE = (
    "# Keep upstreamer's records in git, though a rule further up ignores them.\n"
    + "".join(f"!/{folder}/\n!/{folder}/*.json\n" for folder in (EVIDENCE, PUBLISHED, RESOLUTIONS))
)


class TrackedFile(NamedTuple):
    folder: Path
    stem: str
    digest: str

    @property
    def path(self) -> Path:
        return self.folder / f"{self.stem}.{self.digest}.json"

    def read(self, workspace: Workspace) -> Any:
        """Raises ValueError or msgspec.DecodeError if the file is damaged."""
        data = self.path.read_bytes()
        jsontext.refuse_newer(data, lambda: workspace.label(self.path))
        if _digest(data) != self.digest:
            try:
                data = _canonical(data)
            except RecursionError:
                raise ValueError("it is nested too deeply") from None
            if _digest(data) != self.digest:
                raise ValueError("it was edited, and no longer has the hash in its name")
        return msgspec.json.decode(data)


def listing(folder: Path) -> list[TrackedFile]:
    try:
        matches = map(_NAME.fullmatch, sorted(os.listdir(folder)))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [TrackedFile(folder, match[1], match[2]) for match in matches if match]


def write(workspace: Workspace, folder: Path, stem: str, record: object) -> TrackedFile:
    data = _canonical(msgspec.json.encode(record))
    file = TrackedFile(folder, stem, _digest(data))
    folder.mkdir(parents=True, exist_ok=True)
    with files.scratch(workspace.state) as scratch:  # so that a kill leaves git no half file
        files.write_atomic(scratch / stem, data)
        try:
            (scratch / stem).replace(file.path)
        except OSError:  # the two are on different file systems
            files.write_atomic(file.path, data)
    return file


def keep_in_git(workspace: Workspace, written: TrackedFile) -> None:
    """Overrule a pattern such as `evidence/` or `*.json`, which would leave a record behind."""
    owner = written.folder.parent
    if (rules := owner / ".gitignore").exists():  # the user's own rules there have the last word
        return
    if not (clone_root(workspace.root) or (workspace.root / ".gitignore").exists()):
        return
    record, *settings = map(workspace.label, (written.path, *owner.glob("*.toml")))
    with suppress(UnavailableError):
        if ignored_paths(workspace.root, [record, *settings]) == {record}:
            files.write_atomic(rules, _UNIGNORE.encode())


def ever_committed(workspace: Workspace, folder_name: str) -> set[str]:
    """The stems of the records that any commit or stash has had in a folder of this name."""
    log = ["log", "--all", "--full-history", "--format=", "--name-only", "--no-renames", "-z"]
    with suppress(UnavailableError):
        found = git(workspace.patches, *log, "--", ".", as_user=True, check=False)
        paths = map(PurePosixPath, os.fsdecode(found.stdout).split("\0"))
        matches = (_NAME.fullmatch(path.name) for path in paths if path.parent.name == folder_name)
        return {match[1] for match in matches if match}
    return set()


def _canonical(data: bytes) -> bytes:
    value = msgspec.json.Decoder(float_hook=_number).decode(data)
    return msgspec.json.encode(value, order="sorted") + b"\n"


def _number(text: str) -> float:
    """Some formatters write 1.0 as 1."""
    return int(value) if (value := float(text)).is_integer() else value


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
