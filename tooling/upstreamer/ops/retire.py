"""Take a series out of the active set, or put it back. Its files stay."""

from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.store import tomlfile
from upstreamer.adapters.store.series import children_of
from upstreamer.model.series import State
from upstreamer.ops.apply import refuse_during_rebase
from upstreamer.ops.context import Context


def retire(context: Context, name: str, state: State, reason: str | None) -> list[str]:
    """Returns notes."""
    workspace = context.workspace
    with context.editing(name) as series:
        refuse_during_rebase(Checkout(workspace.checkouts / name), name)
        keys: dict[str, str | None] = {"state": state}
        if state != series.settings.state:
            keys.update(reason=None, landed_in=None)  # they were about the old state
        if reason:
            keys["reason"] = reason
        path = workspace.series_file(name)
        tomlfile.edit(path, workspace.label(path), lambda document: tomlfile.assign(document, keys))
        children = children_of(workspace, series) if state != "active" else []
    until = "until its next rebase" if state == "landed" else "until you remove its depends_on"
    return [f"{child} stays stacked on these patches {until}" for child in children]
