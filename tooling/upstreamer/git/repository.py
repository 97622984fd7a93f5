"""The object API: reads and writes a repository's blobs, trees and commits, with no work tree.

Wherever a method takes a `tree`, a commit or any other revision will do. Objects are read through
`git cat-file --batch`. Each call starts one, unless the caller keeps it open with `batch`.
"""

import hashlib
import os
import posixpath
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from upstreamer.base.errors import UnavailableError
from upstreamer.base.names import COMMIT_ID
from upstreamer.base.process import Finished
from upstreamer.git.command import conversation, git
from upstreamer.patches.diff import Diff, parse_diff
from upstreamer.patches.patch import Patch

# With a fixed committer, the same patches give the same commit ids on every machine.
COMMITTER = ("upstreamer", "upstreamer@invalid")
AS_COMMITTER = {"GIT_COMMITTER_NAME": COMMITTER[0], "GIT_COMMITTER_EMAIL": COMMITTER[1]}
TOOL_IDENT = f"{COMMITTER[0]} <{COMMITTER[1]}> 0 +0000"
# An upstream's own .gitattributes must change neither a diff nor the bytes that a side runs.
# With `diff=python` a hunk's @@ line names its method, not just its class.
ATTRIBUTES = (
    "* -text -ident !eol !filter !working-tree-encoding\n* !diff !merge\n*.py diff=python\n"
)
FILE, LINK, SUBMODULE, FOLDER = "100644", "120000", "160000", "40000"
_LISTED_FILE = re.compile(r"(\d+) \w+ (\w+)\t([^\0]+)\0")


class Entry(NamedTuple):
    """What a tree holds under one name."""

    mode: str
    id: str


Changes = dict[str, tuple[Entry | None, Entry | None]]  # each file before and after


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == FOLDER


@lru_cache(maxsize=1 << 16)  # one version of a folder shares most rows with the next
def _parse_row(row: bytes) -> tuple[str, Entry]:
    text, _, object_id = row.partition(b"\0")
    mode, name = os.fsdecode(text).split(" ", 1)
    return name, Entry(mode.lstrip("0"), object_id.hex())


class Repository:
    def __init__(self, path: Path, on_failure: Callable[[], None] = lambda: None) -> None:
        """`on_failure` is called after each failure that damage to the repository could explain."""
        self.path = path
        self._on_failure = on_failure
        self._batch: ExitStack | None = None
        self._reader: tuple[IO[bytes], IO[bytes]] | None = None
        self._tree_ids: dict[str, str] = {}
        self._listings: dict[str, dict[str, Entry]] = {}
        self._all_files = lru_cache(maxsize=8)(self._list_all_files)
        self.blob = lru_cache(maxsize=2048)(lambda object_id: self._read(object_id)[1])

    @classmethod
    def create(cls, path: Path, object_format: str = "sha1") -> "Repository":
        git(path, "init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        (path / "info").mkdir(exist_ok=True)
        (path / "info" / "attributes").write_text(ATTRIBUTES)
        return cls(path)

    def lend(self, path: Path, head: str) -> "Repository":
        """A new repository at `path` that reads this one's objects, and has no refs but HEAD."""
        path.mkdir(exist_ok=True)
        lent = Repository.create(path, self.object_format)
        (path / "objects/info/alternates").write_bytes(os.fsencode(self.path / "objects"))
        (path / "HEAD").write_text(f"{head}\n")
        if self.is_shallow:
            shutil.copy(self.path / "shallow", path)
        return lent

    def git(
        self,
        *args: str | Path,
        stdin: bytes | IO[bytes] = b"",
        env: Mapping[str, str] | None = None,
        as_user: bool = False,
        check: bool = True,
    ) -> Finished:
        where = f"--git-dir={self.path}"
        try:
            return git(self.path, where, *args, stdin=stdin, env=env, as_user=as_user, check=check)
        except UnavailableError:
            self._on_failure()
            raise

    @contextmanager
    def batch(self) -> Iterator[ExitStack]:
        """Serve all reads in the block from one git process. A rebase makes thousands."""
        if self._batch:
            yield self._batch
            return
        try:
            with ExitStack() as self._batch:
                yield self._batch
        finally:
            self._batch = self._reader = None

    @property
    def is_shallow(self) -> bool:
        return (self.path / "shallow").exists()

    @cached_property
    def object_format(self) -> str:
        return self.git("rev-parse", "--show-object-format").text

    # Blobs and trees

    def has(self, name: str) -> bool:
        return self.find(name) is not None

    def find(self, name: str) -> tuple[str, bytes] | None:
        """The id and the bytes of an object, or None if `name` names none, or several."""
        with self.batch() as stack, suppress(BrokenPipeError):
            if self._reader is None:
                command = (f"--git-dir={self.path}", "cat-file", "--batch")
                self._reader = stack.enter_context(conversation(self.path, *command))
            requests, answers = self._reader
            requests.write(os.fsencode(f"{name}\n"))
            requests.flush()
            header = answers.readline().split()
            if len(header) == 3 and header[2].isdigit():
                data = answers.read(int(header[2]) + 1)
                # Git stops in the middle of an object that is damaged.
                return (header[0].decode(), data[:-1]) if len(data) > int(header[2]) else None
        return None

    def content(self, entry: Entry | None) -> bytes:
        """A file's bytes. A missing file, a folder and a submodule count as empty."""
        return b"" if entry is None or entry.mode in (FOLDER, SUBMODULE) else self.blob(entry.id)

    def tree_of(self, revision: str) -> str:
        if revision in self._listings:
            return revision
        tree = self._tree_ids.get(revision) or self._read(f"{revision}^{{tree}}")[0]
        if COMMIT_ID.fullmatch(revision):  # a ref may move
            self._tree_ids[revision] = tree
        return tree

    def entry(self, tree: str, path: str) -> Entry | None:
        with self.batch():
            entry: Entry | None = self._root(tree)
            for name in path.split("/"):
                entry = entry if name == "." else self.listing(entry).get(name)
        return entry

    def entries(self, tree: str, paths: Iterable[str] | None = None) -> dict[str, Entry]:
        """All files, or those at or below `paths`, in git's order."""
        if paths is None:
            return dict(self._all_files(self.tree_of(tree)))
        with self.batch():
            root = self.tree_of(tree)
            files = {
                name: entry
                for path in map(posixpath.normpath, paths)
                for name, (_, entry) in self._compare(None, self.entry(root, path), path)
                if entry
            }
        return {name: files[name] for name in sorted(files, key=os.fsencode)}

    def changes(self, old: str, new: str) -> Changes:
        with self.batch():
            return dict(self._compare(self._root(old), self._root(new), "."))

    def changed_paths(self, old: str, new: str) -> list[str]:
        return sorted(self.changes(old, new), key=os.fsencode)

    def write_blob(self, data: bytes) -> str:
        return self._write("blob", data)

    def edited(self, tree: str | None, entries: Mapping[str, Entry | None]) -> str:
        """The tree, or an empty one, with these files set, or removed where the entry is None."""
        if tree and not entries:
            return self.tree_of(tree)
        with self.batch():
            root = self._edit(self._root(tree) if tree else None, entries)
        return root.id if root else self._write_tree({})

    def only(self, tree: str, paths: Iterable[str]) -> str:
        """A tree that holds just these files of `tree`."""
        return self.edited(None, {path: self.entry(tree, path) for path in paths})

    @contextmanager
    def index(self, files: str | Mapping[str, Entry]) -> Iterator[dict[str, str]]:
        """The environment for git commands that work on a private index: of a tree, or of files."""
        with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
            env = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
            if isinstance(files, str):
                self.git("read-tree", files, env=env)
            else:
                rows = "".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in files.items())
                self.git("update-index", "-z", "--index-info", stdin=os.fsencode(rows), env=env)
            yield env

    def in_index(self, env: Mapping[str, str]) -> dict[str, Entry]:
        listed = os.fsdecode(self.git("ls-files", "--stage", "-z", env=env).stdout)
        rows = (row.split("\t", 1) for row in listed.split("\0") if row)
        return {path: Entry(*fields.split()[:2]) for fields, path in rows}

    def unpack(self, tree: str, folder: Path) -> None:
        folder.mkdir(parents=True)
        with self.index(tree) as env:
            self.git(f"--work-tree={folder}", "checkout-index", "--all", env=env)

    # Diffs

    def renames(self, old: str, new: str) -> dict[str, str]:
        options = ("-r", "-z", "--find-renames", "--diff-filter=R", "--name-status")
        fields = os.fsdecode(self.git("diff-tree", *options, old, new).stdout).split("\0")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def raw_diff(self, old: str, new: str, context: int = 3) -> bytes:
        options = ("--patch", "--find-renames", "--binary", "--full-index", f"--unified={context}")
        return self.git("diff-tree", *options, old, new).stdout

    def diff(self, old: str, new: str, context: int) -> Diff:
        """The change between two trees, in the form that a series stores."""
        files = parse_diff(self.raw_diff(old, new, context))[0].files
        return Diff(tuple(replace(file, header=file.stored_header) for file in files))

    # Commits

    def find_commit(self, revision: str) -> str | None:
        if not self.path.is_dir():
            return None
        name = f"{revision}^{{commit}}"
        asked = self.git("rev-parse", "--verify", "--quiet", "--end-of-options", name, check=False)
        return asked.text if asked.code == 0 else None

    def subject(self, commit: str) -> str:
        return self.git("show", "--no-patch", "--format=%s", commit).text

    def is_ancestor(self, old: str, new: str) -> bool:
        return self.git("merge-base", "--is-ancestor", old, new, check=False).code == 0

    def commits_changing(self, commit: str, path: str) -> list[str]:
        return self.git("--literal-pathspecs", "rev-list", commit, "--", path).text.split()

    def earlier_blobs(self, commit: str, paths: Sequence[str]) -> set[str]:
        """Every content that these files have had, up to `commit`."""
        walk = ("--literal-pathspecs", "rev-list", "--objects", "--no-object-names", commit)
        return set(self.git(*walk, "--", *paths).text.split()) if paths else set()

    def as_patch(self, commit: str, diff: Diff) -> Patch:
        fields = self.git("show", "--no-patch", "--format=format:%an%x00%ae%x00%aI%x00%B", commit)
        author, email, date, message = fields.stdout.decode(errors="replace").split("\0", 3)
        return Patch.of_commit(author, email, datetime.fromisoformat(date), message, diff)

    def commit(self, tree: str, parent: str, patch: Patch) -> str:
        """A commit with the patch's author, date and message, and the fixed committer."""
        env = {
            **AS_COMMITTER,
            "GIT_AUTHOR_NAME": patch.author,
            "GIT_AUTHOR_EMAIL": patch.email,
            "GIT_AUTHOR_DATE": patch.git_date,
            "GIT_COMMITTER_DATE": patch.git_date,
        }
        message = patch.message.encode()
        return self.git("commit-tree", tree, "-p", parent, stdin=message, env=env).text

    def commit_as_tool(self, tree: str, parent: str | None, subject: str) -> str:
        """A commit that only serves to hand a tree to git. `parent` is a full id."""
        head = [f"tree {self.tree_of(tree)}", *([f"parent {parent}"] if parent else [])]
        head += [f"author {TOOL_IDENT}", f"committer {TOOL_IDENT}"]
        return self._write("commit", "\n".join([*head, "", subject, ""]).encode())

    def with_tree(self, commit: str, tree: str) -> str:
        """A copy of a commit that holds another tree."""
        below_tree = self._read(commit)[1].partition(b"\n")[2]
        return self._write("commit", f"tree {self.tree_of(tree)}\n".encode() + below_tree)

    # The objects' own formats, as gitformat-loose describes them

    def _read(self, name: str) -> tuple[str, bytes]:
        if (answer := self.find(name)) is None:
            self._on_failure()
            raise UnavailableError(
                f"the clone {self.path} lacks the object {name.removesuffix('^{tree}')}",
                "Run the command again: it will check the clone and mend it.",
            )
        return answer

    def _write(self, kind: str, data: bytes) -> str:
        data = b"%s %d\0%s" % (kind.encode(), len(data), data)
        object_id = hashlib.new(self.object_format, data).hexdigest()
        path = self.path / "objects" / object_id[:2] / object_id[2:]
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix="tmp_", delete=False) as file:
                file.write(zlib.compress(data, 1))
            os.chmod(file.name, 0o444)
            os.replace(file.name, path)
        return object_id

    def _root(self, tree: str) -> Entry:
        return Entry(FOLDER, self.tree_of(tree))

    def _list_all_files(self, tree: str) -> dict[str, Entry]:
        listed = os.fsdecode(self.git("ls-tree", "-r", "-z", tree).stdout)
        return {path: Entry(mode, blob) for mode, blob, path in _LISTED_FILE.findall(listed)}

    def listing(self, folder: Entry | None) -> dict[str, Entry]:
        """What a folder holds, by name. Anything else holds nothing."""
        if folder is None or folder.mode != FOLDER:
            return {}
        if folder.id not in self._listings:
            row = rb"(?s)\d+ [^\0]+\0.{%d}" % (len(folder.id) // 2)
            rows = re.findall(row, self._read(folder.id)[1])
            self._listings[folder.id] = dict(map(_parse_row, rows))
        return self._listings[folder.id]

    def _write_tree(self, listing: dict[str, Entry]) -> str:
        # Git sorts a folder as if its name ended with a slash.
        sorted_as = {name: f"{name}/" if is_folder(listing[name]) else name for name in listing}
        names = sorted(listing, key=lambda name: os.fsencode(sorted_as[name]))
        rows = (
            os.fsencode(f"{listing[name].mode} {name}\0") + bytes.fromhex(listing[name].id)
            for name in names
        )
        tree = self._write("tree", b"".join(rows))
        self._listings[tree] = listing
        return tree

    def _compare(
        self, old: Entry | None, new: Entry | None, path: str
    ) -> Iterator[tuple[str, tuple[Entry | None, Entry | None]]]:
        """The files at or below `path` that differ between two entries for it."""
        old_file, new_file = None if is_folder(old) else old, None if is_folder(new) else new
        if old_file != new_file:
            yield path, (old_file, new_file)
        if old_file == old and new_file == new:  # neither is a folder
            return
        before, after = self.listing(old), self.listing(new)
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            below = name if path == "." else f"{path}/{name}"
            yield from self._compare(before.get(name), after.get(name), below)

    def _edit(self, folder: Entry | None, entries: Mapping[str, Entry | None]) -> Entry | None:
        listing: dict[str, Entry | None] = dict(self.listing(folder))
        below: dict[str, dict[str, Entry | None]] = {}
        for path, entry in entries.items():
            name, slash, rest = path.partition("/")
            if slash:
                below.setdefault(name, {})[rest] = entry
            elif entry or not is_folder(listing.get(name)):
                listing[name] = entry
        for name, inner in below.items():
            if is_folder(listing.get(name)) or any(inner.values()):
                listing[name] = self._edit(listing.get(name), inner)
        kept = {name: entry for name, entry in listing.items() if entry}
        return Entry(FOLDER, self._write_tree(kept)) if kept else None
