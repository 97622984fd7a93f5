"""Which runs belong together, whatever the workspace holds now."""

from collections.abc import Sequence

from msgspec import structs

from upstreamer.model.evidence import Inputs, Run
from upstreamer.model.staleness import changes


def pools(runs: Sequence[Run]) -> list[list[Run]]:
    """Groups such that no state of the workspace has real runs from two of them judged together.

    Runs may record different helpers, as when one failed before an import. So a run joins every
    group in which one run could be current together with it.
    """
    groups: list[list[Run]] = []
    for run in (run for run in runs if run.pairs):
        joined, apart = [run], []
        for group in groups:
            if _alike(run.inputs, group[0].inputs) and any(_agree(run, each) for each in group):
                joined += group
            else:
                apart.append(group)
        groups = [*apart, joined]
    return groups + [[run] for run in runs if not run.pairs]


def _alike(one: Inputs, other: Inputs) -> bool:
    return not changes(structs.replace(one, files={}), other)


def _agree(one: Run, other: Run) -> bool:
    return all(other.inputs.files.get(path, own) == own for path, own in one.inputs.files.items())
