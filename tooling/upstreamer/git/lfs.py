"""Git LFS: a tree holds a small pointer in place of such a file, and a server holds its bytes."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from upstreamer.base.errors import UnavailableError
from upstreamer.base.wording import first_few
from upstreamer.git.repository import FILE, Entry, Repository

_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\r?\nsize \d+\s*"
)
_FETCHED = "refs/fetched/lfs"
_WITHOUT_THEM = "If the validation does not need them, delete them with a setup patch."


def pointers(repository: Repository, tree: str, entries: Mapping[str, Entry]) -> dict[str, str]:
    """For each of the tree's `entries` that is a pointer, the SHA-256 of the real file."""
    attributes = (entry for path, entry in entries.items() if path.endswith(".gitattributes"))
    if not any(b"filter=lfs" in repository.content(entry) for entry in attributes):
        return {}
    search = ("grep", "--files-with-matches", "-z", "-e", "^oid sha256:", tree)
    rows = repository.git(*search, check=False).text.split("\0")
    paths = (row.removeprefix(f"{tree}:") for row in filter(None, rows))
    matches = {path: _POINTER.fullmatch(repository.content(entries[path])) for path in paths}
    return {path: match[1].decode() for path, match in matches.items() if match}


def fetched(repository: Repository) -> dict[str, str]:
    """The blob of each file that the repository has, by the file's SHA-256."""
    listed = repository.git("for-each-ref", "--format=%(refname:lstrip=3) %(objectname)", _FETCHED)
    return dict(row.split() for row in listed.text.splitlines())


def fetch(repository: Repository, url: str, tree: str, wanted: Mapping[str, str]) -> None:
    """Store the files of these `pointers` as blobs. git-lfs checks them against their hashes."""
    files = f"Git LFS holds {first_few(list(wanted))}"
    if shutil.which("git-lfs") is None:
        raise UnavailableError(
            f"{files}, and git-lfs is not on PATH", f"Install git-lfs. {_WITHOUT_THEM}"
        )
    # With HEAD on this commit, git-lfs fetches these files alone, and heeds the tree's .lfsconfig.
    entries = {path: repository.entry(tree, path) for path in (*wanted, ".lfsconfig")}
    entries[".gitattributes"] = Entry(FILE, repository.write_blob(b"* filter=lfs\n"))
    commit = repository.commit_as_tool(repository.edited(None, entries), None, "Git LFS")
    with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
        helper = repository.lend(Path(folder), commit)
        address = Path(url).as_uri() if url.startswith("/") else url
        helper.git("config", "lfs.storage", "lfs")  # whatever the user's settings say
        settings = ("-c", f"remote.origin.url={address}")
        every_file = ("--include=", "--exclude=")
        done = helper.git(*settings, "lfs", "fetch", *every_file, as_user=True, check=False)
        arrived = {path.name: path for path in Path(folder).glob("lfs/objects/*/*/*")}
        if not arrived.keys() >= set(wanted.values()):
            raise UnavailableError(
                f"{files}, which could not be fetched: {done.complaint}",
                f"Check the network and your credentials. {_WITHOUT_THEM}",
            )
        listing = "".join(f"{path}\n" for path in arrived.values()).encode()
        blobs = repository.git("hash-object", "-w", "--stdin-paths", stdin=listing).text.split()
    rows = (f"update {_FETCHED}/{name} {blob}\n" for name, blob in zip(arrived, blobs, strict=True))
    repository.git("update-ref", "--stdin", stdin="".join(rows).encode())
