"""Runs a series' validations on the combined tree, and finds the series that breaks one.

The before side is the series' own, and the after side is the combination. So `fixed` means that the
bug shows without the series, and not in the build. These runs are trials, and never evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from upstreamer.base.errors import ConflictError
from upstreamer.combine.fit import Fitted
from upstreamer.combine.merge import merge, shipped_part, with_parents
from upstreamer.evidence.verdicts import Judgement, Result, judge, result_of
from upstreamer.rebase.destination import Destination
from upstreamer.upstream.side_trees import before_tree_on, side_trees
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.trials import Trials, changed_since_pin
from upstreamer.validate.validate import check_scripts
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class Finding:
    """What further runs showed about a validation that is not good on the combined tree."""

    reason: str
    broken_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checked:
    result: Result
    judgements: list[Judgement]
    findings: dict[str, Finding]  # by validation
    logs: Path


class Experiments:
    def __init__(
        self, to: Destination, included: Sequence[Fitted], fitted: Fitted, options: RunOptions
    ) -> None:
        self._to, self._included, self._fitted, self._options = to, included, fitted, options
        self._series = fitted.moved
        self._built = fitted.commits or replace(fitted.at_pin, pin=to.commit)
        own = {below.name for below in fitted.stack}
        self._others = [other for other in included if other.name not in own]
        check_scripts(to.context.workspace, fitted.series)
        self._logs = Trials.begin(to.context, self._series, self._built, options, "combine").folder

    def check(self) -> Checked:
        judgements, findings = [], {}
        for validation in self._series.settings.validation:
            self._to.context.say(f"{self._fitted.name}: {validation.name} on the combined tree")
            judgements.append(judgement := self._run(validation, self._others, self._options))
            if _may_be_broken(judgement) and self._others:
                findings[validation.name] = self._blame(validation, judgement)
        return Checked(result_of(judgements), judgements, findings, self._logs)

    def _blame(self, validation: Validation, combined: Judgement) -> Finding:
        """Series are named only if it fails with them and passes without them, twice each."""
        pairs = combined.runs[-1].pairs
        same_seeds = structs.replace(self._options.overrides, seed=pairs[0].seed, repeat=len(pairs))
        options = replace(self._options, overrides=same_seeds)

        def breaks(others: Sequence[Fitted]) -> bool:
            names = ", ".join(other.name for other in others) or "no other series"
            self._to.context.say(f"{self._fitted.name}: {validation.name} with {names}")
            return _may_be_broken(self._run(validation, others, options))

        if breaks([]):
            return Finding(f"it is not good on {self._to.label} without the other series either")
        singles: list[Fitted] = []
        for other in self._others:
            if not any(below in singles for below in other.stack) and breaks([other]):
                singles.append(other)
        together = [] if singles else list(self._others)
        for other in reversed(together[:]):
            rest = [kept for kept in together if kept is not other]
            if rest and not any(other in kept.stack for kept in rest) and breaks(rest):
                together = rest
        if not breaks([]):
            if names := tuple(other.name for other in singles if breaks([other])):
                return Finding(f"broken by {' and by '.join(names)}", names)
            if together[1:] and breaks(together) and breaks(together):
                names = tuple(other.name for other in together)
                return Finding(f"broken by {' and '.join(names)} together", names)
        return Finding("the same trees gave different verdicts, so no series is blamed")

    def _run(
        self, validation: Validation, others: Sequence[Fitted], options: RunOptions
    ) -> Judgement:
        to = self._to
        commit = merge(to, with_parents([self._fitted, *others], self._included)).commit

        def sides() -> dict[str, str]:
            before, after = self._sides(validation, commit)
            return (
                {"after": after} if validation.role == "new" else {"before": before, "after": after}
            )

        newer = changed_since_pin(self._fitted.at_pin, to.commit)
        recorder = Recorder(
            to.context, self._series, self._built, validation, options, sides, newer
        )
        return judge(validation, [recorder.record(self._logs)])

    def _sides(self, validation: Validation, commit: str) -> tuple[str, str]:
        """Setup patches reach only these trees. Raises ConflictError if one does not fit."""
        to, fitted = self._to, self._fitted
        if fitted.commits is None:
            tree_on = partial(before_tree_on, to.merger, fitted.series, fitted.at_pin, validation)
            # The base has the fix, so only the series' pin can show the bug.
            start = fitted.at_pin.pin if validation.role == "proof" else to.commit
            return tree_on(start), tree_on(commit)
        before, alone = side_trees(self._series, fitted.commits, validation)
        without_setup = shipped_part(to, fitted.commits.tip)
        after = to.merger.merge(without_setup, to.repository.tree_of(commit), alone)
        if after.tree is None:
            paths = ", ".join(after.conflicts)
            raise ConflictError(f"a setup patch conflicts with another series in {paths}")
        return before, after.tree


def _may_be_broken(judgement: Judgement) -> bool:
    """Whether the after side, which alone has the other series, may be why a verdict is bad."""
    after = judgement.after.side
    if after.cause and after.cause.kind == "setup":
        return False
    if judgement.after.failed or after.status == "error":
        return True
    return judgement.verdict not in ("fixed", "holds", "skipped", "not-reproduced")
