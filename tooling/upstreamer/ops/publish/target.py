"""Which fork, branch and pull request a series goes to."""

from dataclasses import dataclass

from upstreamer.adapters.forge.api import Forge
from upstreamer.adapters.forge.replies import Pull, Repo
from upstreamer.adapters.store.series import StoredSeries, load_settings
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.model.errors import CheckError, InputError


@dataclass(frozen=True)
class Target:
    fork: Repo | None  # None until it is made
    branch: str
    base: str
    pull: Pull | None


def usual_branch(series: str) -> str:
    return f"upstreamer/{series.partition('/')[2]}"


def find(
    forge: Forge, series: StoredSeries, base: str | None, fork: str | None, branch: str | None
) -> Target:
    link, login = series.settings.pull_request, forge.login
    pull = forge.pull(link) if link else None
    if pull and pull.state != "open" and branch not in (None, pull.head.branch):
        pull = None  # the user starts again on another branch
    repo = None if pull and not fork else _fork(forge, fork)
    if pull is None:
        branch = branch or usual_branch(series.name)
        same = forge.pulls_from(repo.owner if repo else login, branch)
        pull = max(same, key=lambda each: (each.state == "open", each.number), default=None)
    if pull is None:
        return Target(repo, str(branch), base or forge.upstream.default_branch, None)

    url, head = pull.html_url, pull.head
    if not pull.base.repo or pull.base.repo.full_name != forge.upstream.full_name:
        raise InputError(f"{url} is not a pull request to {forge.upstream.full_name}")
    if not pull.is_by(login):
        raise InputError(
            f"{url} is not by you, {login}, so it was left alone",
            "Other people's pull requests go under `related` in series.toml, not `pull_request`.",
        )
    if pull.state != "open" or head.repo is None:
        raise CheckError(
            f"its pull request {url} is {pull.standing}"
            + ", and has lost its fork" * (not head.repo),
            "See whether it landed, with `upstreamer status --sync`. Reopen it, or open another "
            "with --branch NAME.",
        )
    if branch not in (None, head.branch) or (
        fork and repo and repo.full_name != head.repo.full_name
    ):
        raise InputError(
            f"{url} is open, from the branch {head.branch} of {head.repo.full_name}",
            "A pull request cannot change its branch. Close it first, or leave the option out.",
        )
    return Target(head.repo, head.branch, pull.base.ref, pull)


def refuse_upstream_branch(forge: Forge, to: Target, *, is_history: bool) -> None:
    """One who may write to the upstream can push there, but to no branch that others build on."""
    upstream = forge.upstream
    is_upstream = to.fork is not None and to.fork.full_name == upstream.full_name
    if is_upstream and (is_history or to.branch in (to.base, upstream.default_branch)):
        raise InputError(
            f"{to.branch} is a branch of {upstream.full_name} itself, and a push would replace it",
            "--branch names the branch to push; --base names the one to merge into.",
        )


def refuse_shared(workspace: Workspace, series: StoredSeries, to: Target) -> None:
    """Two series with one pull request would replace each other's commits."""
    if to.pull is None:
        return
    for name in workspace.series_names():
        try:
            other = load_settings(workspace, name)
        except InputError:
            continue
        links = [to.pull.html_url]
        links += [str(to.pull.number)] * name.startswith(f"{series.upstream_name}/")
        is_linked = str(other.pull_request).removeprefix("#") in links
        if is_linked and name != series.name and other.state == "active":
            raise InputError(
                f"{to.pull.html_url} is the pull request of {name}",
                "Remove `pull_request` from the series that is not its own, or give another "
                "--branch.",
            )


def _fork(forge: Forge, named: str | None) -> Repo | None:
    upstream = forge.upstream
    found = forge.find_repository(named or f"{forge.login}/{upstream.full_name.partition('/')[2]}")
    if found and found.shares_history_with(upstream):
        # After a transfer, the user's old name for it leads to the upstream itself.
        return found if named or found.owner.lower() == forge.login.lower() else None
    if named:
        raise InputError(f"{named} is not a fork of {upstream.full_name}, or does not exist")
    return None
