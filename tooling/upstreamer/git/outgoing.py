"""Commits in the user's name, and the branches of a forge."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base.errors import ConflictError, InputError, UnavailableError
from upstreamer.base.names import as_input_error, check_git_url
from upstreamer.base.process import Finished
from upstreamer.git.command import git
from upstreamer.git.repository import Repository
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.patches.patch import Patch

_TRAILER = re.compile(r"[\w-]+: \S.*")


@dataclass(frozen=True)
class Sender:
    """The user, as their git settings in one folder describe them."""

    name: str
    email: str
    signs_off: bool
    signs: bool
    signing: Mapping[str, str]

    @classmethod
    def at(cls, folder: Path, *, sign_off: bool) -> "Sender":
        asked = ("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
        who = re.match(r"(.+) <(.+)>", git(folder, *asked, as_user=True, check=False).text)
        if not who:
            raise InputError("git does not know who you are", "Set user.name and user.email.")
        listed = _setting(folder, "--null", "--get-regexp", r"^(gpg\.|user\.signingkey$)")
        signing = dict(setting.partition("\n")[::2] for setting in listed.split("\0") if setting)
        signs = _setting(folder, "--type=bool", "commit.gpgSign") == "true"
        return cls(who[1], who[2], sign_off or signs_off(folder), signs, signing)

    def author(self, patch: Patch) -> tuple[str, str]:
        return (patch.author, patch.email) if has_author(patch) else (self.name, self.email)

    def message(self, patch: Patch) -> str:
        return signed_off(patch.message, self.name, self.email) if self.signs_off else patch.message


def has_author(patch: Patch) -> bool:
    """A patch that came with no real author is the user's own."""
    return bool(patch.email) and not patch.email.endswith("@invalid")


def signs_off(folder: Path) -> bool:
    return _setting(folder, "--type=bool", "format.signOff") == "true"


def _setting(folder: Path, *args: str) -> str:
    return git(folder, "config", *args, as_user=True, check=False).text


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Settings in the environment, which other users cannot read as they can a command line."""
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for at, (key, value) in enumerate(settings.items(), first):
        env.update({f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": value})
    return env


def commit(repository: Repository, sender: Sender, patch: Patch, tree: str, parent: str) -> str:
    name, email = sender.author(patch)
    env = {
        "GIT_AUTHOR_NAME": name,
        "GIT_AUTHOR_EMAIL": email,
        "GIT_AUTHOR_DATE": patch.git_date,
        "GIT_COMMITTER_NAME": sender.name,
        "GIT_COMMITTER_EMAIL": sender.email,
        **_as_variables({**sender.signing, "i18n.commitEncoding": "UTF-8"}),
    }
    command = ("commit-tree", "--gpg-sign" if sender.signs else "--no-gpg-sign", tree, "-p", parent)
    message = sender.message(patch).encode()
    finished = repository.git(*command, stdin=message, env=env, as_user=True, check=False)
    if finished.code != 0:
        raise UnavailableError(
            f"git cannot {'sign' if sender.signs else 'make'} a commit: {finished.complaint}"
        )
    return finished.text


@dataclass(frozen=True)
class ExistingCommit:
    id: str
    parents: tuple[str, ...]
    tree: str
    author: str  # as `NAME <ADDRESS>`
    message: str
    committer: str  # an address
    is_signed: bool


def commits_of(repository: Repository, head: str, without: Iterable[str]) -> list[ExistingCommit]:
    """Oldest first. A commit of `without` that the clone lacks is passed over."""
    walk = ("rev-list", "--reverse", "--topo-order", "--ignore-missing", "--stdin")
    ends = "".join([f"{head}\n", *(f"^{commit}\n" for commit in without)]).encode()
    return [
        _existing(repository, commit) for commit in repository.git(*walk, stdin=ends).text.split()
    ]


def _existing(repository: Repository, commit: str) -> ExistingCommit:
    text = repository.git("cat-file", "commit", commit).stdout.decode(errors="replace")
    head, _, message = text.partition("\n\n")
    parents, tree, author, committer = (
        " ".join(re.findall(pattern, head, re.M))
        for pattern in (r"^parent (\w+)", r"^tree (\w+)", r"^author (.*>)", r"^committer .*<(.*)>")
    )
    is_signed = "\ngpgsig" in head
    return ExistingCommit(
        commit, tuple(parents.split()), tree, author, message, committer, is_signed
    )


class Remote:
    """A repository on the forge. The user's proxies, `insteadOf` and credentials apply."""

    def __init__(self, repository: Repository, url: str, settings: Mapping[str, str]) -> None:
        with as_input_error():
            check_git_url(url)
        self._repository, self._url, self._env = repository, url, _as_variables(settings)

    def answers(self) -> bool:
        return self._git("ls-remote", "--", self._url, "HEAD").code == 0

    def fetch(self, ref: str) -> str | None:
        """The commit that `ref` names now, or None if there is no such ref."""
        listed = self._checked("ls-remote", "--", self._url, ref).text.splitlines()
        commit = next((line.split()[0] for line in listed if line.endswith(f"\t{ref}")), None)
        if commit is None or self._repository.find_commit(f"refs/fetched/{commit}"):
            return commit
        self._fetch([ref])
        if self._repository.find_commit(commit) is None:
            raise UnavailableError(f"{ref} moved while it was fetched", "Run the command again.")
        self._repository.git("update-ref", f"refs/fetched/{commit}", commit)
        return commit

    def fetch_branches(self) -> list[str]:
        """The commits that the branches are at. No ref keeps them."""
        listed = self._checked("ls-remote", "--heads", "--", self._url).text.splitlines()
        heads = sorted({line.split()[0] for line in listed})
        if heads:
            self._fetch(heads)
        return heads

    def pushes_over_http(self) -> bool:
        """`pushInsteadOf` can send a push another way, such as ssh, where no token is used."""
        listed = self._git("-c", f"remote.asked.url={self._url}", "remote", "--verbose").text
        return bool(re.search(r"(?m)^asked\thttps?://.* \(push\)$", listed))

    def push(self, commit: str, branch: str, expected: str | None) -> None:
        """Only if the branch is still at `expected`, or with None still absent."""
        ref = f"refs/heads/{branch}"
        options = ("--porcelain", "--no-follow-tags", "--recurse-submodules=no")
        lease = f"--force-with-lease={ref}:{expected or ''}"
        pushed = self._git("push", *options, lease, "--", self._url, f"{commit}:{ref}")
        if b"(stale info)" in pushed.stdout:
            raise ConflictError(
                f"the branch {branch} has changed since the plan was made, so it was left alone",
                "Run the command again, to see what is there now.",
            )
        if pushed.code != 0:
            raise self._failure("push to", pushed)

    def _fetch(self, wanted: Iterable[str]) -> None:
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow")
        deepen = ("--unshallow",) * self._repository.is_shallow
        self._checked("fetch", *options, *deepen, "--", self._url, *wanted)

    def _git(self, *args: str) -> Finished:
        return self._repository.git(*args, env=self._env, as_user=True, check=False)

    def _checked(self, *args: str) -> Finished:
        if (finished := self._git(*args)).code != 0:
            raise self._failure("fetch from", finished)
        return finished

    def _failure(self, verb: str, finished: Finished) -> UnavailableError:
        refusals = re.findall(r"^!\t\S+\t(.*)", finished.text, re.M)
        said = "\n".join([*refusals, finished.complaint])
        return UnavailableError(f"cannot {verb} {without_credentials(self._url)}: {said}")


def signed_off(message: str, name: str, email: str) -> str:
    line, text = f"Signed-off-by: {name} <{email}>", message.rstrip("\n")
    if line in text.split("\n"):
        return message
    earlier, _, last = text.rpartition("\n\n")
    among_trailers = earlier and all(map(_TRAILER.fullmatch, last.split("\n")))
    return text + ("\n" if among_trailers else "\n\n") + line + "\n"
