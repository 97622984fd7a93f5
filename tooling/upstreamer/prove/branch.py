"""Reads a fix from a branch of the user's own clone, which is never changed."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.base.locks import Say
from upstreamer.base.wording import first_few
from upstreamer.git import remote
from upstreamer.git.clone import Clone
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.importing.user_clone import OwnClone, ask
from upstreamer.patches.patch import Patch
from upstreamer.workspace.paths import is_local_path

_REMOTES = ("upstream", "origin")  # the first that the clone has is the upstream
_RANGE_HINT = "Name the commits with --range A..B, such as --range 'HEAD^..HEAD'."


@dataclass(frozen=True)
class Fix:
    start: str  # the commit that it was made on, which is now in the cache
    patches: list[Patch]
    notes: list[str] = field(default_factory=list)


class Branch:
    def __init__(self, path: Path, revisions: str | None, say: Say) -> None:
        """Without `revisions`, the fix is what HEAD has and the upstream's default branch lacks."""
        if not path.is_dir():
            raise InputError(f"{path} is not a folder", "Give --from the folder of your clone.")
        top = ask(path, "rev-parse", "--show-toplevel")
        if top.code != 0 and ask(path, "rev-parse", "--git-dir").code != 0:
            raise InputError(f"{path} is not in a git repository: {top.complaint}")
        self._path, self._revisions, self._say = Path(top.text or path).resolve(), revisions, say
        remotes = ask(self._path, "remote").text.split("\n")
        self._remote = next((name for name in _REMOTES if name in remotes), None)
        if self._remote is None and revisions is None:
            raise InputError(
                f"{self._path} has no remote called upstream or origin to find the branch's start",
                f"Add one with `git remote add upstream URL`. Or: {_RANGE_HINT}",
            )

    @property
    def upstream_url(self) -> str:
        """As upstream.toml is to have it: with no password or token."""
        url = self._remote_url()
        parts = urlsplit(url)
        if parts.scheme in ("http", "https"):
            return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return url

    def read(self, cached: Clone) -> Fix:
        with OwnClone.open(self._path, cached.repository) as clone:
            if self._revisions is None:
                head = clone.resolve("HEAD")
                start = self._start_on_upstream(clone, head)
                commits = clone.commits(f"{start}..{head}")
            else:
                commits = clone.commits(self._revisions)
                older = clone.resolve(self._revisions.partition("..")[0] or "HEAD")
                head = commits[-1]
                start = _merge_base(clone, head, older) or ""
                if not start:
                    raise InputError(f"the ends of the range {self._revisions} share no history")
            patches, notes = clone.patches(commits, start)
            if head == clone.view.find_commit(ask(self._path, "rev-parse", "HEAD").text):
                notes += self._uncommitted()
        fix = Fix(cached.resolve(str(self._path), start), patches, notes)
        if self._revisions and self._remote and not self._is_on_a_remote_branch(start):
            where = f"no branch of the remote {self._remote} that the clone knows"
            return replace(fix, notes=[*notes, f"the pin {start[:12]} is on {where}"])
        return fix

    def _remote_url(self) -> str:
        if self._remote is None:
            return str(self._path)
        url = ask(self._path, "remote", "get-url", "--", self._remote).text
        return str((self._path / Path(url).expanduser()).resolve()) if is_local_path(url) else url

    def _start_on_upstream(self, clone: OwnClone, head: str) -> str:
        """The clone's idea of the default branch may be old, so the remote is asked too.

        Otherwise a branch that was rebased through a fork would bring other people's commits.
        """
        prefix = f"refs/remotes/{self._remote}/"
        name = ask(self._path, "symbolic-ref", "--quiet", f"{prefix}HEAD").text.removeprefix(prefix)
        url, tips = self._remote_url(), []
        try:
            name = name or remote.default_branch(url) or ""
            tips += _tip_at_remote(clone, url, name)
        except UnavailableError:
            self._say(f"cannot reach {without_credentials(url)}; going by what the clone last saw")
        for candidate in [name] if name else ["main", "master"]:
            with suppress(InputError):
                tips.append(clone.resolve(prefix + candidate))
                name = candidate
                break
        if not tips:
            raise InputError(
                f"{self._path} does not know the default branch of its remote {self._remote}",
                f"Run `git fetch {self._remote}` there. Or: {_RANGE_HINT}",
            )
        bases = [base for tip in tips if (base := _merge_base(clone, head, tip))]
        if not (own := [base for base in bases if base != head]):
            problem = "no commit that is not on" if bases else "no history in common with"
            raise InputError(
                f"HEAD of {self._path} has {problem} {self._remote}/{name}",
                f"Commit the fix, and check its branch out. Or: {_RANGE_HINT}",
            )
        return own[-1] if clone.view.is_ancestor(own[0], own[-1]) else own[0]

    def _is_on_a_remote_branch(self, commit: str) -> bool:
        refs = (f"refs/remotes/{self._remote}", "refs/tags")
        return bool(ask(self._path, "for-each-ref", "--count=1", "--contains", commit, *refs).text)

    def _uncommitted(self) -> list[str]:
        # Without this option, `git status` would write the clone's index.
        listed = ask(self._path, "--no-optional-locks", "status", "--porcelain", "--no-renames")
        lines = listed.stdout.decode(errors="replace").splitlines()
        paths = [line[3:] for line in lines if not line.startswith("??") or line.endswith(".py")]
        if not paths:
            return []
        return [f"only commits count, so your edits to {first_few(paths, 1)} are left out"]


def _tip_at_remote(clone: OwnClone, url: str, branch: str) -> list[str]:
    """That commit, if there is one. What the clone lacks of it is fetched into the view."""
    refs, ref = remote.list_refs(url), f"refs/heads/{branch}"
    if ref not in refs:
        return []
    return [clone.view.find_commit(refs[ref]) or remote.fetch(clone.view, url, refs, ref)]


def _merge_base(clone: OwnClone, one: str, other: str) -> str | None:
    return clone.view.git("merge-base", one, other, check=False).text or None
