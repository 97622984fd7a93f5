"""Check that a series' guards hold after each of its patches, and not only after the last."""

from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.evidence.verdicts import Judgement, judge
from upstreamer.validate.trials import Trials


@dataclass(frozen=True)
class AfterPatch:
    patch: str
    judgements: list[Judgement]
    logs: Path


def after_each(trials: Trials, last: list[Judgement], evidence: Path) -> list[AfterPatch]:
    """`last` are the judgements of the whole series, whose logs are in `evidence`."""
    series, built = trials.series, trials.built
    guards = [validation for validation in series.settings.validation if validation.role == "guard"]
    steps = []
    for count, patch in enumerate(list(series.patches)[:-1], 1):
        trials.context.say(f"{series.name}: after {patch}")
        part, judgements = replace(built, commits=built.commits[:count]), []
        for guard in guards:
            # A test that a later patch adds is not there to be lent yet.
            there = (p for p in guard.lent_paths if built.repository.entries(part.tip, [p]))
            guard = structs.replace(guard, tests_from_patch=tuple(there))
            judgements.append(judge(guard, [trials.pair(guard, part)]))
        steps.append(AfterPatch(patch, judgements, trials.folder))
    whole = [judgement for judgement in last if judgement.validation.role == "guard"]
    return [*steps, *(AfterPatch(patch, whole, evidence) for patch in list(series.patches)[-1:])]
