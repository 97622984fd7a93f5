"""Trees and blobs without starting a git for each. Checking a workspace reads thousands."""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, cast

from upstreamer.adapters.git.command import conversation
from upstreamer.adapters.git.repository import COMMITTER, Repository
from upstreamer.base.process import Child
from upstreamer.model.errors import UnavailableError

Entry = tuple[str, str]  # a mode and an object id
Changes = dict[str, tuple[Entry | None, Entry | None]]  # each file before and after
_FOLDER = "40000"
_SUBMODULE = "160000"


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry[0] == _FOLDER


@contextmanager
def open_objects(repository: Repository) -> Iterator["Objects"]:
    where = f"--git-dir={repository.path}"
    with conversation(repository.path, where, "cat-file", "--batch") as reader:
        yield Objects(repository, reader)


class Objects:
    def __init__(self, repository: Repository, reader: Child) -> None:
        self.repository = repository
        self._requests = cast(IO[bytes], reader.stdin)
        self._answers = cast(IO[bytes], reader.stdout)
        self._listings: dict[str, dict[str, Entry]] = {}
        self._trees: dict[str, str] = {}
        self._blob = lru_cache(maxsize=2048)(self._read)

    def has(self, object_id: str) -> bool:
        return self._ask(object_id) is not None

    def content(self, entry: Entry | None) -> bytes:
        """A file's bytes; none for a missing file, a folder or a submodule."""
        return b"" if entry is None or entry[0] in (_FOLDER, _SUBMODULE) else self._blob(entry[1])

    def tree_of(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = self._read(commit).split(maxsplit=2)[1].decode()
        return self._trees[commit]

    def entry(self, tree: str, path: str) -> Entry | None:
        found: Entry | None = (_FOLDER, tree)
        for name in path.split("/"):
            found = self._inside(found).get(name)
        return found

    def changes(self, old: str, new: str) -> Changes:
        return dict(self._changes((_FOLDER, old), (_FOLDER, new), ""))

    def edited(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """The tree with these files set, or removed where the entry is None."""
        if not entries:
            return tree
        root = self._edited((_FOLDER, tree), entries, len(tree))
        return root[1] if root else self._write_tree({}, len(tree))

    def only(self, tree: str, paths: list[str]) -> str:
        """A tree that holds just these files of `tree`."""
        return self.edited(
            self._write_tree({}, len(tree)), {path: self.entry(tree, path) for path in paths}
        )

    def commit(self, tree: str, parent: str | None = None) -> str:
        """A commit that only serves to hand a tree to git."""
        who = f"{COMMITTER[0]} <{COMMITTER[1]}> 0 +0000"
        parents = f"parent {parent}\n" if parent else ""
        text = f"tree {tree}\n{parents}author {who}\ncommitter {who}\n\n{parent}\n"
        return self._write("commit", text.encode(), len(tree))

    def _changes(
        self, old: Entry | None, new: Entry | None, prefix: str
    ) -> Iterator[tuple[str, tuple[Entry | None, Entry | None]]]:
        before, after = self._inside(old), self._inside(new)
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            pair = before.get(name), after.get(name)
            was, now = (None if is_folder(entry) else entry for entry in pair)
            if was != now:
                yield prefix + name, (was, now)
            yield from self._changes(*pair, f"{prefix}{name}/")

    def _edited(
        self, folder: Entry | None, entries: Mapping[str, Entry | None], width: int
    ) -> Entry | None:
        listing: dict[str, Entry | None] = dict(self._inside(folder))
        below: dict[str, dict[str, Entry | None]] = {}
        for path, entry in entries.items():
            name, slash, rest = path.partition("/")
            if slash:
                below.setdefault(name, {})[rest] = entry
            elif entry or not is_folder(listing.get(name)):
                listing[name] = entry
        for name, inner in below.items():
            if is_folder(listing.get(name)) or any(inner.values()):
                listing[name] = self._edited(listing.get(name), inner, width)
        kept = {name: entry for name, entry in listing.items() if entry}
        return (_FOLDER, self._write_tree(kept, width)) if kept else None

    def _inside(self, entry: Entry | None) -> dict[str, Entry]:
        if entry is None or not is_folder(entry):
            return {}
        tree = entry[1]
        if tree not in self._listings:
            data, at, listing = self._read(tree), 0, {}
            while at < len(data):
                end = data.index(b"\0", at)
                mode, name = os.fsdecode(data[at:end]).split(" ", 1)
                at = end + 1 + len(tree) // 2
                listing[name] = (mode.lstrip("0"), data[end + 1 : at].hex())
            self._listings[tree] = listing
        return self._listings[tree]

    def _write_tree(self, listing: dict[str, Entry], width: int) -> str:
        # Git sorts a folder as if its name ended with a slash.
        names = sorted(listing, key=lambda name: os.fsencode(name + "/" * is_folder(listing[name])))
        rows = (
            os.fsencode(f"{listing[name][0]} {name}\0") + bytes.fromhex(listing[name][1])
            for name in names
        )
        tree = self._write("tree", b"".join(rows), width)
        self._listings[tree] = listing
        return tree

    def _write(self, kind: str, data: bytes, width: int) -> str:
        """A loose object, as gitformat-loose describes it."""
        data = b"%s %d\0%s" % (kind.encode(), len(data), data)
        object_id = hashlib.new("sha1" if width == 40 else "sha256", data).hexdigest()
        path = self.repository.path / "objects" / object_id[:2] / object_id[2:]
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix="tmp_", delete=False) as file:
                file.write(zlib.compress(data, 1))
            os.chmod(file.name, 0o444)
            os.replace(file.name, path)
        return object_id

    def _read(self, object_id: str) -> bytes:
        if (data := self._ask(object_id)) is None:
            raise UnavailableError(
                f"the clone {self.repository.path} lacks the object {object_id}",
                "Empty the cache with `upstreamer clean --cache`.",
            )
        return data

    def _ask(self, object_id: str) -> bytes | None:
        try:
            self._requests.write(f"{object_id}\n".encode())
            self._requests.flush()
        except BrokenPipeError:
            return None
        header = self._answers.readline().split()
        return self._answers.read(int(header[2]) + 1)[:-1] if len(header) == 3 else None
