"""What every search starts from."""

from upstreamer.upstream import trees
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.trials import Trials, choose_proofs
from upstreamer.validate.validate import check_scripts
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series
from upstreamer.workspace.settings import Validation


def begin_search(
    context: Context, name: str, options: RunOptions, proof: str | None, kind: str
) -> tuple[Trials, list[Validation]]:
    """New trials of this kind for the series, and its proofs: the named one, or else all."""
    series = load_series(context.workspace, name)
    check_scripts(context.workspace, series)
    proofs = choose_proofs(series, proof)
    return Trials.begin(context, series, trees.build(context, series), options, kind), proofs
