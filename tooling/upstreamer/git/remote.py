"""Fetching from an upstream's git source, which may be a shallow or a partial clone."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from upstreamer.base.errors import UnavailableError, UnknownRevisionError, suggest
from upstreamer.base.names import COMMIT_ID
from upstreamer.base.process import Finished
from upstreamer.git.command import git
from upstreamer.git.repository import Repository
from upstreamer.harness.shared.credentials import without_credentials

Refs = dict[str, str]  # the object id of each full ref name
_ASKED_FOR = "refs/asked-for"
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


def list_refs(url: str) -> Refs:
    rows = (line.split("\t") for line in _ls_remote(url).splitlines())
    return {name: object_id for object_id, name in rows}


def default_branch(url: str) -> str | None:
    """The branch that the remote's HEAD names."""
    listed = _ls_remote(url, "--symref", patterns=["HEAD"])
    named = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listed, re.M)
    return named[1] if named else None


def _ls_remote(url: str, *options: str, patterns: Sequence[str] = ()) -> str:
    listed = git(Path("/"), "ls-remote", *options, "--", url, *patterns, as_user=True, check=False)
    if listed.code != 0:
        raise _unreachable(url, listed.complaint)
    return listed.text


def tags(refs: Refs) -> list[str]:
    names = (ref for ref in refs if ref.startswith("refs/tags/") and not ref.endswith("^{}"))
    return [ref.removeprefix("refs/tags/") for ref in names]


def fetch(repository: Repository, url: str, refs: Refs, revision: str) -> str:
    """Fetch what `revision` needs, and return its commit. Upstreams have thousands of branches,
    so all are fetched only to look for a commit that no ref names."""
    name, suffix = re.split(r"(?=[~^])|$", revision, maxsplit=1)
    spellings = (name, f"refs/{name}", f"refs/tags/{name}", f"refs/heads/{name}")
    named = (ref.removesuffix("^{}") for ref, object_id in refs.items() if object_id == name)
    ref = next((spelling for spelling in spellings if spelling in refs), None) or next(named, None)
    _fetch_promised(repository, url)
    if ref:
        _fetch_refs(repository, url, f"+{ref}:{_ASKED_FOR}")
    elif refs and not (COMMIT_ID.fullmatch(name) and _fetch_commit(repository, url, name)):
        _fetch_refs(repository, url, *_BRANCHES_AND_TAGS)
    commit = repository.find_commit(f"{_ASKED_FOR}{suffix}" if ref else revision)
    if commit is None or not (ref or is_whole(repository, commit)):
        names = (re.sub(r"^refs/(heads|tags)/|\^\{\}$", "", full_name) for full_name in refs)
        raise UnknownRevisionError(
            f"{without_credentials(url)} has no branch, tag or commit {revision!r}",
            suggest(revision, {name for name in names if "refs/" not in name}, "It has"),
        )
    return commit


def fetch_tags(repository: Repository, url: str, commit: str) -> None:
    """Only those of `commit` and its ancestors, which need no more history."""
    refs, history = list_refs(url), set(repository.git("rev-list", commit).text.split())
    names = (f"refs/tags/{tag}" for tag in tags(refs))
    if wanted := [name for name in names if refs.get(f"{name}^{{}}", refs[name]) in history]:
        _fetch_refs(repository, url, *(f"+{name}:{name}" for name in wanted))


def is_whole(repository: Repository, commit: str) -> bool:
    """An interrupted fetch can leave a commit without its files."""
    if repository.find_commit(commit) != commit:
        return False
    walk = ("rev-list", "--quiet", "--objects", commit, "--not", "--all")
    return repository.git(*walk, check=False).code == 0


def _fetch_commit(repository: Repository, url: str, commit: str) -> bool:
    """Not every server gives out a commit by its id."""
    return _fetch(repository, url, commit).code == 0 and is_whole(repository, commit)


def _fetch_refs(repository: Repository, url: str, *wanted: str) -> None:
    fetched = _fetch(repository, url, *wanted)
    if fetched.code != 0 and _promisors(url):
        # With its own origin out of reach, a partial clone still has the files that it checked out.
        fetched = _fetch(repository, url, *wanted, options=("--depth=1",))
    if fetched.code != 0:
        raise _unreachable(url, fetched.complaint)


def _fetch_promised(repository: Repository, url: str) -> None:
    """A partial clone cannot pass on files that it never got, so take those from its origin."""
    for number, origin in enumerate(_promisors(url)):
        _fetch(repository, origin, f"+refs/heads/*:refs/promised/{number}/*")


def _promisors(url: str) -> list[str]:
    folder = Path(unquote(url.removeprefix("file://")) if url.startswith("file://") else url)
    if not folder.is_absolute() or not folder.is_dir():
        return []
    listed = git(folder, "config", "--get-regexp", r"^remote\.", as_user=True, check=False).text
    settings = dict(line.partition(" ")[::2] for line in listed.splitlines())
    names = (key.removesuffix(".promisor") for key in settings if key.endswith(".promisor"))
    return [settings[f"{name}.url"] for name in names if f"{name}.url" in settings]


def _fetch(
    repository: Repository, url: str, *wanted: str, options: tuple[str, ...] = ()
) -> Finished:
    # --unshallow takes whatever history the source has gained since, even if it is still shallow.
    options = options or ("--unshallow",) * repository.is_shallow
    usual = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", "--prune")
    return repository.git("fetch", *usual, *options, "--", url, *wanted, as_user=True, check=False)


def _unreachable(url: str, complaint: str) -> UnavailableError:
    return UnavailableError(
        f"cannot reach {without_credentials(url)}: {complaint.splitlines()[0]}",
        "Check the network, your credentials, and `git` in upstream.toml.",
    )
