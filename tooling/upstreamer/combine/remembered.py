"""Resolves a series' conflicts with the base from the resolutions that rebases have stored."""

from upstreamer.base import files
from upstreamer.git.checkout import Checkout
from upstreamer.rebase.finish import RebasedPatches
from upstreamer.rebase.plan import Plan, Planner
from upstreamer.rebase.replay import Replay
from upstreamer.rebase.resolutions import Resolutions, any_stored
from upstreamer.upstream import trees


def resolve(planner: Planner, plan: Plan) -> RebasedPatches | None:
    """None unless every conflict is remembered. The user's own checkout is not touched."""
    to, source = planner.to, planner.source
    if not any_stored(to.context.workspace, to.name):
        return None
    base = to.repository.commit_as_tool(str(plan.onto), to.commit, "Base")
    with files.scratch(to.context.cache.scratch) as scratch:
        checkout = Checkout(scratch / "checkout")
        checkout.create(to.repository, source.pin, source.base, source.tip)
        checkout.fetch(to.repository, base)
        replay = Replay(checkout)
        resolutions = Resolutions(replay, to.context, planner.series)
        replay.start(base, [source.commits[at] for at in plan.kept])
        while replay.in_progress:
            if (tree := resolutions.recall(resolutions.observe())) is None:
                return None
            replay.take(tree)
            replay.resume()
        head = replay.head
        commits = checkout.copy_commits(to.repository, base, head)
    return RebasedPatches(
        trees.as_patches(to.repository, commits, planner.series.context), base, head
    )
