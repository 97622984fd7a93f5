"""Take a series out of the active set, or put it back. Its files stay."""

from upstreamer.editing import transaction
from upstreamer.editing.apply import refuse_during_rebase
from upstreamer.git.checkout import Checkout
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import children_of
from upstreamer.workspace.rewrite import Rewrite
from upstreamer.workspace.settings import State


def retire(context: Context, name: str, state: State, reason: str | None) -> list[str]:
    """Returns notes."""
    workspace = context.workspace
    with context.editing(name) as series:
        refuse_during_rebase(Checkout(workspace.checkouts / name), name)
        keys: dict[str, str | None] = {"state": state}
        if state != series.settings.state:
            keys.update(
                reason=None, landed_in=None, released_in=None
            )  # they were about the old state
        if reason:
            keys["reason"] = reason
        transaction.commit(context, Rewrite(series, series.patches, keys=keys))
        children = children_of(workspace, name) if state != "active" else []
    until = "until its next rebase" if state == "landed" else "until you remove its depends_on"
    return [f"{child} stays stacked on these patches {until}" for child in children]
