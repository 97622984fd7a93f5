"""Give the user a git checkout with one commit per patch."""

from dataclasses import dataclass
from pathlib import Path

from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.store.series import load_series
from upstreamer.model.errors import UnexportedError
from upstreamer.ops import trees
from upstreamer.ops.context import Context


@dataclass(frozen=True)
class Applied:
    checkout: Path
    head: str
    patches: int


def apply(context: Context, name: str) -> Applied:
    context.workspace.require_series(name)
    checkout = Checkout(context.workspace.checkouts / name)
    with context.working(), context.workspace.lock(name, context.say):
        built = trees.build(context, load_series(context.workspace, name))
        if not checkout.exists:
            checkout.create(built.repository, built.pin, built.tip)
        else:
            refuse_unexported(checkout, built, "or remove the checkout to discard them")
            checkout.move_to(built.repository, built.pin, built.tip)
    return Applied(checkout.path, built.tip, len(built.commits))


def refuse_unexported(checkout: Checkout, built: trees.Built, alternative: str) -> None:
    if checkout.exists and (work := checkout.unexported(built.repository, built.pin, built.tip)):
        raise UnexportedError(
            f"the checkout {checkout.path} has unexported changes: {'; '.join(work)}",
            "Nothing was touched. Bring them into the series with `git format-patch` and "
            f"`upstreamer import`, {alternative}.",
        )
