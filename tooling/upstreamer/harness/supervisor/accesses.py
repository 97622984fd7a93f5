"""What all of a side's programs did with the workspace's files, and which of the tree's they read.

A rank's Python reports its own reads exactly. A shell or compiled code does not, so each node also
asks the kernel, which does not say which program it was. `validate/inputs.py` weighs the two.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from ..shared import events, inotify
from ..shared.digests import ABSENT, LISTING, digest_of, stamp_of
from ..shared.job import Job, WorkspaceNames
from ..shared.messages import Message
from ..shared.reports import Access, SideReport

_PYTHON = re.compile(rb"(?<![\w-])(python[\d.]*|torchrun|pytest)(?![\w/-])", re.I)


class Touched(Message):
    """What one node's kernel saw during a side."""

    opened: set[str]  # in the workspace, as are the next two
    modified: set[str]
    created: set[str]
    opened_in_tree: set[str]
    overflowed: bool = False


class AccessWatch:
    def __init__(self, job: Job) -> None:
        self._job, self._names = job, WorkspaceNames(job)
        # A watch's label says whether it is in the tree, and gives its path.
        self._kernel = inotify.Inotify[tuple[bool, str]]()
        self._there_at_start: set[str] = set()
        self._watch_workspace(".", frozenset())

    def _watch_workspace(self, name: str, above: frozenset[str]) -> None:
        real = os.path.realpath(os.path.join(self._job.workspace, name))
        is_environment = any(os.path.exists(f"{real}/{x}") for x in ("pyvenv.cfg", "conda-meta"))
        is_own = self._names.name_of(os.path.join(real, "_")) and not (above and is_environment)
        if real in above or not is_own or os.path.basename(name) in (".git", "__pycache__"):
            return
        self._kernel.watch(real, (False, name))
        with contextlib.suppress(PermissionError, FileNotFoundError), os.scandir(real) as entries:
            for entry in entries:
                self._there_at_start.add(path := os.path.normpath(os.path.join(name, entry.name)))
                if os.path.isdir(entry):
                    self._watch_workspace(path, above | {real})
                elif entry.is_symlink():
                    self._kernel.watch(entry.path, (False, path))

    def begin_side(self, tree: str) -> None:
        """Only a command has its whole tree watched: the other programs report what they import."""
        folders = {os.path.dirname(path) for path in self._job.changed}
        if self._job.program == "command":
            folders = {os.path.relpath(folder, tree) for folder, _, _ in os.walk(tree)}
        for folder in folders:
            self._kernel.watch(os.path.join(tree, folder), (True, folder))
        list(self._kernel.events())  # from before the side
        self._kernel.overflowed = False
        self._touched = Touched(set(), set(), set(), set())

    def listen(self) -> None:
        touched = self._touched
        for (in_tree, folder), name, mask in self._kernel.events():
            path = os.path.normpath(os.path.join(folder, name))
            is_folder = bool(mask & inotify.IS_FOLDER)
            if mask & inotify.CLOSED and not is_folder:
                (touched.opened_in_tree if in_tree else touched.opened).add(path)
            elif not in_tree and mask & (inotify.MODIFIED | inotify.APPEARED):
                is_new = is_folder or path not in self._there_at_start
                (touched.created if is_new else touched.modified).add(path)
        touched.overflowed = self._kernel.overflowed

    def close(self) -> None:
        self._kernel.close()

    def end_side(self) -> Touched:
        self.listen()
        return self._touched


def add_to_report(report: SideReport, job: Job, tree: str, nodes: Sequence[Touched]) -> None:
    """Join what the nodes' kernels saw to what the ranks said."""
    opened = {path for node in nodes for path in node.opened}
    modified = {path for node in nodes for path in node.modified}
    created = {path for node in nodes for path in node.created}
    created |= {os.path.join(os.path.dirname(path), LISTING) for path in created}
    in_tree = {path for node in nodes for path in node.opened_in_tree}
    by_python = {event.path for event in report.of(events.ReadFile)}
    wrote = {event.path for event in report.of(events.WroteFile)}
    for read in report.of(events.ReadFile):
        if read.stamp not in (None, stamp_of(os.path.join(job.workspace, read.path))):
            modified.add(read.path)

    for path in opened | by_python | wrote | modified | created:
        is_new = any(str(part) in created for part in (path, *PurePath(path).parents))
        access = Access(None, path in by_python, path in wrote, path in modified, is_new)
        if (path in opened or path in by_python) and not is_new:
            with contextlib.suppress(PermissionError):
                access.sha256 = digest_of(os.path.join(job.workspace, path)) or ABSENT
        report.files[path] = access
    scripts = [os.path.join(job.workspace, path) for path in opened - created]
    scripts += [os.path.join(tree, path) for path in in_tree]
    report.changed_files_opened = sorted(in_tree.intersection(job.changed))
    report.opened_python_of_tree = any(path.endswith(".py") for path in in_tree)
    report.names_python = job.program == "command" and _names_python(job.argv, scripts)
    report.missed_accesses = any(node.overflowed for node in nodes)


def _names_python(argv: list[str], files: Iterable[str]) -> bool:
    """Whether a command, or a shell script that it read, may have started Python."""
    for path in filter(os.path.isfile, files):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if _PYTHON.search(file.read(1 << 16)):
                return True
    return any(_PYTHON.search(os.fsencode(argument)) for argument in argv)
