"""Makes a run's record small, and never changes a verdict.

Every pair, status and test outcome stays. So does the answer to each question that a verdict asks
of a text or a figure, which is worked out before that is cut. Tracebacks, positions and logs stay
only on the sides that a description or a report could show.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from upstreamer.base.text import shortened
from upstreamer.evidence import cases, expected_failure, figures, packing, wording
from upstreamer.evidence.run import SIDES, Case, Cause, Comparison, Hashed, Pair, Rank, Run, Side
from upstreamer.harness.shared import waits
from upstreamer.harness.shared.activity import Activity, RankError
from upstreamer.harness.shared.credentials import short_hash
from upstreamer.workspace.settings import Figure, Validation

_BUDGET = 48_000  # bytes; a larger record is cut again, to a third
_LOGS, _ONE_LOG, _MOST_LOGS = 18_000, 6000, 16  # characters in all and in one; logs of one side
_MESSAGE, _LINE = 1900, 300  # characters of the error that is quoted, and of any other
_FRAMES = 6
_FINISHED, _UNFINISHED = 4, 2  # of a rank's operations, as the report draws them
_WHOLE_FIGURE, _BUCKETS, _PLOTTED_RANKS = 1000, 50, 4  # values that are all kept; a thinned line
_ENDED = ("passed", "failed")


def trimmed(run: Run, validation: Validation, logs: Mapping[str, str]) -> Run:
    """`logs` has the text of the `quotable_logs`, by name."""
    for share in (1, 1 / 3, 1 / 9):
        small = _Trimmer(run, validation, share).trim(logs)
        if len(msgspec.json.encode(packing.pack(small))) <= _BUDGET:
            break
    return small


def quotable_logs(run: Run, validation: Validation) -> list[Hashed]:
    shown = _shown_sides(run, validation)
    return [rank.log for side in shown for rank in _logged_ranks(side) if rank.log]


def ends_of(log: str) -> str:
    """All that an excerpt could hold, and a margin, so that megabytes are not searched."""
    return shortened(log, 4 * _ONE_LOG)


def _shown_sides(run: Run, validation: Validation) -> list[Side]:
    """A pool shows the last side of some kind (see `verdicts._tally`), so these are all that can be
    shown, whichever runs this one is pooled with."""
    last: dict[object, Side] = {}
    for pair in run.pairs:
        for index, side in enumerate(pair.sides):
            lost_its_tests = cases.ran_no_test(side) and pair.before.status in _ENDED
            as_declared = expected_failure.as_declared(validation, side)
            last[index, side.status, as_declared, lost_its_tests] = side
    return list(last.values())


def _at_fault(side: Side, rank: Rank) -> bool:
    return side.cause is not None and rank.rank in side.cause.ranks


def _logged_ranks(side: Side) -> list[Rank]:
    return sorted(side.ranks, key=lambda rank: not _at_fault(side, rank))[:_MOST_LOGS]


class _Trimmer:
    def __init__(self, run: Run, validation: Validation, share: float) -> None:
        self._run, self._validation, self._share = run, validation, share
        self._shown = _shown_sides(run, validation)
        self._line = max(round(_LINE * share), 60)
        self._failed_later: set[tuple[int, bool, str]] = set()

    def trim(self, logs: Mapping[str, str]) -> Run:
        pairs = []
        for pair in reversed(self._run.pairs):
            sides = [self._side(index, side) for index, side in enumerate(pair.sides)]
            pairs.append(replace(pair, **dict(zip((*SIDES, "control"), sides, strict=False))))
        return replace(self._run, pairs=tuple(reversed(pairs)), excerpts=self._excerpts(logs))

    def _excerpts(self, logs: Mapping[str, str]) -> dict[str, str]:
        """The ranks at fault get most of the room. Equal logs are stored once, and short ones
        leave their room to the others."""
        weights = dict.fromkeys(logs.values(), 1)
        for side in self._shown:
            is_control = any(side is pair.control for pair in self._run.pairs)
            for rank in side.ranks:
                if rank.log and rank.log.name in logs and _at_fault(side, rank) and not is_control:
                    weights[logs[rank.log.name]] = 4
        room, left, excerpts = _LOGS * self._share, sum(weights.values()), {}
        for text in sorted(weights, key=lambda text: len(text) / weights[text]):
            limit = round(min(max(room * weights[text] / left, 200), _ONE_LOG))
            excerpts[text] = shortened(text, limit)
            room, left = room - len(excerpts[text]), left - weights[text]
        return {name: excerpts[text] for name, text in logs.items()}

    def _side(self, index: int, side: Side) -> Side:
        is_shown = any(side is shown for shown in self._shown)
        cause = side.cause and (self._quoted if is_shown else self._brief)(side.cause)

        def test(case: Case) -> Case:
            if case.cause is None:
                return case
            key = index, side.status == "error", case.name
            is_last = key not in self._failed_later
            self._failed_later.add(key)
            if is_shown and case.cause == side.cause:
                return replace(case, cause=cause)
            brief = self._brief(case.cause)
            if cause and side.cause and case.cause.message == side.cause.message:
                brief = replace(brief, message=cause.message)  # so that they are grouped together
            elif not is_last:
                brief = self._with_message(case.cause, brief, brief.message.partition(":")[0])
            return replace(case, cause=brief)

        side_matched = side.matched and shortened(
            side.matched, _MESSAGE if is_shown else self._line
        )
        return replace(
            side,
            cause=cause,
            tests=tuple(map(test, side.tests)),
            ranks=_shown_ranks(side) if is_shown else tuple(map(_bare_rank, side.ranks)),
            imported=side.imported if is_shown else {},
            matched=side_matched,
        )

    def _quoted(self, cause: Cause) -> Cause:
        kept = replace(
            cause, detail=shortened(cause.detail, _MESSAGE), stack=_last_frames(cause.stack)
        )
        return self._with_message(cause, kept, shortened(cause.message, _MESSAGE))

    def _brief(self, cause: Cause) -> Cause:
        """Its first line. The hash keeps different messages different."""
        line = cause.message.strip().partition("\n")[0][: self._line]
        if line != cause.message.strip():
            line += f"\n[... cut {short_hash(cause.message)}]"
        return self._with_message(cause, replace(cause, detail="", stack="", table=()), line)

    def _with_message(self, whole: Cause, cause: Cause, message: str) -> Cause:
        """Verdicts compare what stands before the first colon, and ask if `fails_with` matches."""
        error_type, colon, _ = whole.message.partition(":")
        if message.partition(":")[0] != error_type:
            message = error_type + (colon and f": [... cut {short_hash(whole.message)}]")
        if message == whole.message or self._validation.fails_with is None:
            return replace(cause, message=message)
        matches = expected_failure.matches(self._validation, whole)
        return replace(cause, message=message, matches_fails_with=matches)


def _last_frames(traceback: str) -> str:
    """With the last one outside the libraries, which a description leads with."""
    frames = wording.frames_of(traceback)
    if len(frames) <= _FRAMES:
        return shortened(traceback, 2 * _MESSAGE)
    earlier, last = frames[:-_FRAMES], frames[-_FRAMES:]
    own = [] if any(map(wording.is_own_frame, last)) else [*filter(wording.is_own_frame, earlier)]
    return shortened("".join([*own[-1:], "  ...\n", *last]), 2 * _MESSAGE)


def _bare_rank(rank: Rank) -> Rank:
    error = rank.error and RankError(type=rank.error.type, message="", at=0.0)
    return Rank(rank=rank.rank, exit_code=rank.exit_code, error=error)


def _shown_ranks(side: Side) -> tuple[Rank, ...]:
    """Only the error that is the side's cause keeps its traceback."""
    message = side.cause.message if side.cause else ""
    errors = (rank.error for rank in side.ranks if rank.error and _at_fault(side, rank))
    quoted = next((error for error in errors if message.startswith(error.text)), None)
    activities = _drawn_activities(side)

    def brief(error: RankError) -> RankError:
        if error is not quoted:
            return RankError(type=error.type, message=shortened(error.message, _LINE), at=0.0)
        start = error.message.partition("\n")[0][:_LINE]  # by which it is found from the cause
        traceback = _last_frames(error.traceback)
        return dataclasses.replace(error, message=start, traceback=traceback, chain=())

    return tuple(
        replace(
            rank,
            error=rank.error and brief(rank.error),
            activity=activities.get(rank.rank),
            abort_message="",
        )
        for rank in side.ranks
    )


def _drawn_activities(side: Side) -> dict[int, Activity]:
    """Each rank's part in the operations at which any rank stopped."""
    if side.cause is None or not side.cause.table:
        return {}
    activities = {rank.rank: rank.activity for rank in side.ranks if rank.activity}
    steps = set()
    for activity in activities.values():
        finished = [operation for operation in activity.operations if operation.done]
        drawn = [*finished[-_FINISHED:], *waits.unfinished(activity)[:_UNFINISHED]]
        steps |= {(operation.group, operation.seq) for operation in drawn}
    return {
        rank: Activity(
            answered=activity.answered,
            queued=activity.queued,
            groups=activity.groups,
            issued=activity.issued,
            posted=activity.posted,
            operations=tuple(op for op in activity.operations if (op.group, op.seq) in steps),
        )
        for rank, activity in activities.items()
    }


def with_thin_figures(run: Run, validation: Validation) -> Run:
    """A figure with many values keeps each pair's comparison, and a plot of the worst pair."""
    pairs = list(run.pairs)
    for figure in validation.figure:
        printed = (side.figures.get(figure.name, {}) for side in run.sides)
        if sum(len(values) for ranks in printed for values in ranks.values()) > _WHOLE_FIGURE:
            pairs = _thinned_pairs(pairs, figure, validation.once)
    return replace(run, pairs=tuple(pairs))


def _thinned_pairs(pairs: Sequence[Pair], figure: Figure, one_log: bool) -> list[Pair]:
    def with_values(side: Side, values: dict[int, tuple[str, ...]]) -> Side:
        return replace(side, figures={**side.figures, figure.name: values})

    whole = [pair for pair in pairs if pair.before.status in _ENDED and pair.after.status in _ENDED]
    worst = figures.measure(figure, whole, one_log) if whole else None
    thinned = []
    for pair in reversed(pairs):
        measured = figures.measure(figure, [pair], one_log)
        printed = [pair.side(name).figures.get(figure.name, {}) for name in SIDES]
        count = max((len(values) for ranks in printed for values in ranks.values()), default=0)
        ranks = []
        if measured == worst and pair in whole:
            ranks, worst = _plotted_ranks(pair, figure, one_log), None
        size = math.ceil(count / _BUCKETS)
        before, after = ({r: _outline(by[r], size) for r in ranks if r in by} for by in printed)
        kept = Comparison(measured.status, measured.detail, measured.before, measured.after, count)
        thinned.append(
            replace(
                pair,
                before=with_values(pair.before, before),
                after=with_values(pair.after, after),
                control=pair.control and with_values(pair.control, {}),
                comparisons={**pair.comparisons, figure.name: kept},
            )
        )
    return thinned[::-1]


def _plotted_ranks(pair: Pair, figure: Figure, one_log: bool) -> list[int]:
    """A few different lines, first those that decided, with all the ranks that printed them."""
    printed = [pair.side(name).figures.get(figure.name, {}) for name in SIDES]
    alike: dict[object, list[int]] = {}
    for rank in sorted({*printed[0], *printed[1]}):
        if figure.rank in (None, rank):
            alike.setdefault(tuple(side.get(rank) for side in printed), []).append(rank)
    status = figures.measure(figure, [pair], one_log).status

    def did_not_decide(ranks: list[int]) -> bool:
        return figures.measure(replace(figure, rank=ranks[0]), [pair], one_log).status != status

    chosen = sorted(alike.values(), key=did_not_decide)[:_PLOTTED_RANKS]
    return [rank for ranks in chosen for rank in ranks]


def _outline(values: tuple[str, ...], size: int) -> tuple[str, ...]:
    """The lowest and the highest of every `size` values, in their order, so that no spike is lost.
    One that is not finite counts as the highest."""
    if size <= 2:
        return values
    numbers = [n if math.isfinite(n := figures.number(text)) else math.inf for text in values]
    kept = []
    for start in range(0, len(values), size):
        bucket = range(start, min(start + size, len(values)))
        kept += sorted(pick(bucket, key=numbers.__getitem__) for pick in (min, max))
    return tuple(values[index] for index in kept)
