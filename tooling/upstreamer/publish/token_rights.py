"""Refuses a token that the forge would turn down half-way, before anything is forked or pushed."""

from collections.abc import Collection

from upstreamer.base.errors import UnavailableError
from upstreamer.git.outgoing import Remote
from upstreamer.publish.forge.interface import Forge
from upstreamer.publish.target import Target
from upstreamer.upstream.trees import SeriesCommits

_WORKFLOWS = ".github/workflows"


def refuse_weak_token(
    forge: Forge, to: Target, built: SeriesCommits, actions: Collection[str]
) -> None:
    """`actions` are those of the plan. What the forge does not tell of a token is not checked."""
    if not actions:
        return
    rights, upstream, host = forge.token_rights(), forge.upstream, forge.address.host
    scope = "repo" if upstream.is_private else "public_repo"
    fork_owner = to.fork.owner if to.fork else forge.login
    is_outsider = not upstream.user_may_push and fork_owner.lower() != upstream.owner.lower()
    if rights.is_fine_grained and is_outsider and {"open", "update"} & set(actions):
        raise UnavailableError(
            f"a fine-grained token cannot write a pull request to {upstream.name}, "
            "where you are no member",
            f"Use a classic token with the scopes `{scope}` and `workflow`, or unset the token's "
            f"variable and run `gh auth login --hostname {host}`.",
        )
    if rights.scopes is None:
        return
    if not rights.scopes & {"repo", scope}:
        raise UnavailableError(f"the token lacks the scope `{scope}`", _how_to_add(scope, host))
    if "push" in actions and "workflow" not in rights.scopes:
        # A fork that is still to be made will have the upstream's branches.
        remote = forge.remote(built.repository, to.fork or upstream)
        if remote.pushes_over_http() and (new := _workflows_new_to(remote, built)):
            raise UnavailableError(
                f"the token lacks the scope `workflow`, and the push would bring {new[0]} "
                "in a version that your fork does not have",
                _how_to_add("workflow", host),
            )


def _how_to_add(scope: str, host: str) -> str:
    return (
        "Add it in the token's settings or, for a token of gh, "
        f"run `gh auth refresh --hostname {host} --scopes {scope}`."
    )


def _workflows_new_to(remote: Remote, built: SeriesCommits) -> list[str]:
    """GitHub lets any token push a workflow file that one of the branches has already."""
    repository = built.repository
    if not (new := set(repository.entries(built.tip, [_WORKFLOWS]).items())):
        return []
    heads = remote.fetch_branches()
    last_shared = repository.git("merge-base", built.pin, *heads, check=False).text.split()
    with repository.batch():
        for commit in (*last_shared, *heads):
            new -= set(repository.entries(commit, [_WORKFLOWS]).items())
    return sorted(path for path, _ in new if path.endswith((".yml", ".yaml")))
