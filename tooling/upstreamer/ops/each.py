"""Check that a series' guards hold after each of its patches, and not only after the last."""

from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.model.verdicts import Judgement, judge
from upstreamer.ops import trees
from upstreamer.ops.trials import Trials


@dataclass(frozen=True)
class AfterPatch:
    patch: str
    judgements: list[Judgement]
    logs: Path


def after_each(made: Trials, last: list[Judgement], evidence: Path) -> list[AfterPatch]:
    """`last` are the judgements of the whole series, whose logs are in `evidence`."""
    series, built = made.series, made.built
    guards = [each for each in series.settings.validation if each.role == "guard"]
    found = []
    for count, patch in enumerate(list(series.patches)[:-1], 1):
        made.context.say(f"{series.name}: after {patch}")
        part, judgements = replace(built, commits=built.commits[:count]), []
        for guard in guards:
            # A test that a later patch adds is not there to be lent yet.
            there = (p for p in trees.lent_paths(guard) if built.repository.entries(part.tip, [p]))
            guard = structs.replace(guard, tests_from_patch=tuple(there))
            judgements.append(judge(guard, [made.pair(guard, part)]))
        found.append(AfterPatch(patch, judgements, made.folder))
    whole = [each for each in last if each.validation.role == "guard"]
    return [*found, *(AfterPatch(patch, whole, evidence) for patch in list(series.patches)[-1:])]
