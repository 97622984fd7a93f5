"""Which fork, branch and pull request a series goes to."""

from dataclasses import dataclass

from upstreamer.base.errors import CheckError, InputError
from upstreamer.base.pull_links import PullLink, parse_pull_link
from upstreamer.describe.conventions import conventions_of
from upstreamer.publish.forge.interface import Forge, HostedRepository, PullRequest
from upstreamer.upstream import tracking
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_settings
from upstreamer.workspace.paths import Workspace


@dataclass(frozen=True)
class Target:
    fork: HostedRepository | None  # None until it is made
    branch: str
    base: str
    pull: PullRequest | None


def usual_base(context: Context, series: StoredSeries) -> str | None:
    """The branch to merge into, without --base. None means the upstream's default branch."""
    tracks = tracking.followed_by(context, series) if series.settings.backport_of else None
    branches = tracking.branches_of(context, series.upstream, tracks) if tracks else []
    if len(branches) == 1:
        return branches[0]
    # A pull request that is open has its branch, unless the series must first leave a release.
    has_base = series.settings.pull_request and not series.settings.pin.file
    if tracks and not has_base:
        which = f"may be any of {', '.join(branches)}" if branches else "is not known"
        raise CheckError(
            f"{series.name} is a backport to {tracks}, and the branch for that {which}",
            f"If upstream has one, run `upstreamer rebase {series.name} --onto BRANCH --validate`. "
            f"To use the fix with none: `upstreamer combine {series.name} --wheel dist`.",
        )
    return conventions_of(context.workspace, series.upstream_name).base


def find(
    forge: Forge, series: StoredSeries, base: str | None, fork_name: str | None, branch: str | None
) -> Target:
    link, login = series.settings.pull_request, forge.login
    pull = forge.pull(link) if link else None
    if pull and pull.state != "open" and branch not in (None, pull.head.name):
        pull = None  # the user starts again on another branch
    fork = None if pull and not fork_name else _find_fork(forge, fork_name)
    if pull is None:
        branch = branch or f"upstreamer/{series.name.partition('/')[2]}"
        if not (earlier := forge.pulls_from(fork.owner if fork else login, branch)):
            return Target(fork, branch, base or forge.upstream.default_branch, None)
        pull = max(earlier, key=lambda pull: (pull.state == "open", pull.number))

    source = pull.head.repository
    if not pull.base.repository or pull.base.repository.name != forge.upstream.name:
        raise InputError(f"{pull.url} is not a pull request to {forge.upstream.name}")
    if not pull.is_by(login):
        raise InputError(
            f"{pull.url} is not by you, {login}, so it was left alone",
            "Other people's pull requests go under `related` in series.toml, not `pull_request`.",
        )
    if pull.state != "open" or source is None:
        orphaned = "" if source else ", and has lost its fork"
        raise CheckError(
            f"its pull request {pull.url} is {pull.state}{orphaned}",
            "See whether it landed, with `upstreamer status --sync`. Reopen it, or open another "
            "with --branch NAME.",
        )
    if branch not in (None, pull.head.name) or (fork_name and fork and fork.name != source.name):
        raise InputError(
            f"{pull.url} is open, from the branch {pull.head.name} of {source.name}",
            "A pull request cannot change its branch. Close it first, or leave the option out.",
        )
    return Target(source, pull.head.name, pull.base.name, pull)


def refuse_upstream_branch(forge: Forge, to: Target, is_merged: bool) -> None:
    """A maintainer may push to the upstream itself, but to no branch that others build on."""
    upstream = forge.upstream
    is_shared = is_merged or to.branch in (to.base, upstream.default_branch)
    if is_shared and to.fork and to.fork.name == upstream.name:
        raise InputError(
            f"{to.branch} is a branch of {upstream.name} itself, and a push would replace it",
            "--branch names the branch to push; --base names the one to merge into.",
        )


def refuse_shared_pull(workspace: Workspace, series: StoredSeries, to: Target) -> None:
    """Two series with one pull request would replace each other's commits."""
    if to.pull is None:
        return
    for name in workspace.series_names():
        try:
            other = load_settings(workspace, name)
        except InputError:
            continue
        link, is_sibling = (
            parse_pull_link(other.pull_request),
            name.startswith(f"{series.upstream_name}/"),
        )
        is_same = link == parse_pull_link(to.pull.url) or (
            is_sibling and link == PullLink(to.pull.number)
        )
        if link and is_same and name != series.name and other.state == "active":
            raise InputError(
                f"{to.pull.url} is the pull request of {name}",
                "Remove `pull_request` from the series that is not its own, or give another "
                "--branch.",
            )


def _find_fork(forge: Forge, named: str | None) -> HostedRepository | None:
    upstream = forge.upstream
    fork = forge.find_repository(named or f"{forge.login}/{upstream.name.partition('/')[2]}")
    if fork and fork.family & upstream.family:
        # After a transfer, the user's old name for the repository leads to the upstream itself.
        return fork if named or fork.owner.lower() == forge.login.lower() else None
    if named:
        raise InputError(f"{named} is not a fork of {upstream.name}, or does not exist")
    return None
