"""The cached clone of an upstream. It holds git history, releases as commits, or both."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from upstreamer.base import files, locks
from upstreamer.base.errors import UnavailableError
from upstreamer.base.locks import Say
from upstreamer.base.names import COMMIT_ID
from upstreamer.git import health, lfs, remote
from upstreamer.git.archives import Member
from upstreamer.git.remote import Refs
from upstreamer.git.repository import COMMITTER, Repository
from upstreamer.harness.shared.credentials import without_credentials


class Clone:
    def __init__(self, path: Path, lock: Path, say: Say) -> None:
        # Damage can leave a file's size and times as they were, so any failure casts doubt.
        self.repository = Repository(path, on_failure=lambda: health.distrust(path))
        self._lock = lock
        self._say = say

    def mend(self, *, read_all: bool = False) -> list[str]:
        """Remove what is damaged, so that it is fetched again. Returns what that was."""
        path = self.repository.path
        if not path.is_dir() or health.is_sound(path, read_all=read_all):
            return []
        with locks.exclusive(self._lock, "the clone", self._say):
            # What looked like damage may have been another command's fetch, which has ended now.
            if not path.is_dir() or health.is_sound(path, read_all=read_all):
                return []
            return health.mend(self.repository)

    def resolve(self, url: str, revision: str, refs: Refs | None = None) -> str:
        """The commit that `revision` names at the remote now. Offline only for a known full id."""
        if COMMIT_ID.fullmatch(revision) and self.repository.find_commit(_pin_ref(revision)):
            return revision
        with locks.exclusive(self._lock, "the clone", self._say):
            if COMMIT_ID.fullmatch(revision) and remote.is_whole(self.repository, revision):
                return _keep(self.repository, revision)
            self._say(f"fetching {without_credentials(url)}")
            refs = remote.list_refs(url) if refs is None else refs
            sha256 = any(len(object_id) == 64 for object_id in refs.values())
            with self._writable("sha256" if sha256 else "sha1") as repository:
                return _keep(repository, remote.fetch(repository, url, refs, revision))

    def find_release(self, key: str) -> str | None:
        return self.repository.find_commit(f"refs/releases/{key}")

    def add_release(self, key: str, title: str, members: Iterable[Member]) -> str:
        """A commit with no parent that holds the release's files."""
        ref = f"refs/releases/{key}"
        with locks.exclusive(self._lock, "the clone", self._say):
            if commit := self.find_release(key):
                return commit
            with self._writable("sha1") as repository, tempfile.TemporaryFile() as stream:
                stream.write(f"commit {ref}\ncommitter {COMMITTER[0]} <{COMMITTER[1]}>".encode())
                stream.write(b" 0 +0000\n" + _data(f"{title}\n".encode()))
                for member in members:
                    stream.write(b"M %o inline %s\n" % (member.mode, _quote(member.path)))
                    stream.write(_data(member.data))
                stream.seek(0)
                repository.git("fast-import", "--quiet", stdin=stream)
                return repository.git("rev-parse", ref).text

    def find_submodule(self, commit: str) -> str | None:
        """The tree that `add_submodule` was given for that commit of a submodule."""
        holder = self.repository.find_commit(f"refs/fetched/submodules/{commit}")
        return holder and self.repository.tree_of(holder)

    def add_submodule(self, commit: str, source: Repository, tree: str) -> None:
        holder = source.commit_as_tool(tree, None, "A submodule's files")
        wanted = f"+{holder}:refs/fetched/submodules/{commit}"
        with self._fetching() as repository:
            repository.git("fetch", "--quiet", "--no-tags", "--", source.path, wanted)

    def lfs_files(self, url: str, tree: str, pointers: Mapping[str, str]) -> dict[str, str]:
        """The blob of each Git LFS file by its SHA-256. Those of `pointers` are fetched once."""
        blobs = lfs.fetched(self.repository)
        if wanted := {path: name for path, name in pointers.items() if name not in blobs}:
            self._say(f"fetching the Git LFS files of {without_credentials(url)}")
            with self._fetching() as repository:
                lfs.fetch(repository, url, tree, wanted)
            blobs = lfs.fetched(self.repository)
        return blobs

    def tags_up_to(self, url: str, commit: str) -> Refs:
        """The tags of a commit and its ancestors. They are asked for once for each commit."""
        asked = f"refs/fetched/tags-of/{commit}"
        if self.repository.find_commit(asked) is None:
            try:
                with self._fetching() as repository:
                    remote.fetch_tags(repository, url, commit)
                    repository.git("update-ref", asked, commit)
            except UnavailableError as error:  # most builds need none
                self._say(f"note: the build may lack upstream's tags: {error.message}")
        listing = ("for-each-ref", "--format=%(refname) %(objectname)", f"--merged={commit}")
        rows = self.repository.git(*listing, "refs/tags").text.splitlines()
        return dict(row.split() for row in rows)

    @contextmanager
    def _fetching(self) -> Iterator[Repository]:
        with locks.exclusive(self._lock, "the clone", self._say), self._writable("sha1") as clone:
            yield clone

    @contextmanager
    def _writable(self, object_format: str) -> Iterator[Repository]:
        """The clone; or a new one, which enters the cache only if the block succeeds."""
        if self.repository.path.is_dir():
            try:
                yield self.repository
            finally:
                if health.is_listed(self.repository.path):
                    health.trust(self.repository.path)
        else:
            with files.staged(self.repository.path) as folder:
                yield Repository.create(folder, object_format)
                health.trust(folder)


def _keep(repository: Repository, commit: str) -> str:
    repository.git("update-ref", _pin_ref(commit), commit)
    return commit


def _pin_ref(commit: str) -> str:
    return f"refs/pins/{commit}"


def _data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)


def _quote(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
