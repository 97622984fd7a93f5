"""Follows one launch until it is over, and collects the evidence before anything is killed."""

import time
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from typing import Any

from . import stacks, waits
from .nodes import Nodes
from .output import Output
from .parents import LaunchError
from .protocol import DEADLOCK, STALLED, TIMEOUT, Launch
from .records import Activity, read_activity
from .roster import Roster

# After one rank fails, the others get this long to end in their own way. Stopping them at once
# could silence the culprit, whose peers sometimes fail first.
_GRACE_SECONDS = 3.0
_QUIET_SECONDS = 0.4  # with no finished operation, before the ranks are asked what they wait for
_LOOK_SECONDS = 0.1


class TooWarmError(Exception):
    """A forked rank would not do what a new interpreter does, for this reason."""


class Monitor:
    def __init__(
        self, launch: Launch, nodes: Nodes, output: Output, show: Callable[[object], None]
    ) -> None:
        self._launch, self._job = launch, launch["job"]
        self._nodes, self._output, self._show = nodes, output, show
        self._steps: dict[str, int] = {}
        self.roster = Roster(self._job)
        self._pulses: dict[int, dict[str, Any]] = {}
        self._suspected: object = None

    def _now(self) -> float:
        return time.monotonic() - self._launch["started"]

    def _listen(self, wait: float) -> None:
        news = self._nodes.each("listen", wait=wait, taken=self._steps)
        self._steps = {name: size for each in news for name, size in each["steps"].items()}
        self._output.add(piece for each in news for piece in each["output"])
        for event in (event for each in news for event in each["events"]):
            if event["event"] == "too-warm":
                raise TooWarmError(event["why"])
            if event["rank"] is None:  # the store, or torchrun
                raise LaunchError(event["code"])
            self.roster.add(event, self._now())

    def watch(self, seconds: float) -> str | None:
        """Returns what made it a hang, if anything did."""
        roster, stall = self.roster, self._job["stall"]
        looked_at = moved_at = quiet_since = 0.0
        signs: object = None
        finished: object = None
        while True:
            self._listen(0.005 if self._now() < 2 else 0.03)
            if not roster.running:
                return None
            if (now := self._now()) - looked_at < _LOOK_SECONDS:
                continue
            looked_at = now
            self._nodes.each("check")
            self._pulses.update(self._nodes.read("pulse", roster.watched))
            self._show(self._progress())
            counts = [each["finished"] for each in self._pulses.values()], len(roster.events)
            imports = [each["imports"] for each in self._pulses.values()]
            if counts != finished:
                quiet_since, finished = now, counts
            if (counts, imports, self._output.size) != signs or not roster.pids:
                moved_at, signs = now, (counts, imports, self._output.size)

            if (doomed_at := roster.doomed_at) is not None:
                if now - doomed_at > _GRACE_SECONDS:
                    return None
            elif now > seconds:
                return TIMEOUT.format(self._job["timeout"])
            elif stall is not None and now - moved_at > stall:
                return STALLED.format(stall)
            if now - quiet_since > _QUIET_SECONDS and self._job["end_deadlocks"]:
                if self._is_deadlocked():
                    return None if roster.doomed_at is not None else DEADLOCK
                quiet_since = self._now()

    def _progress(self) -> list[dict[str, object]]:
        roster, speakers = self.roster, self.roster.speakers()
        pulses = {rank: self._pulses.get(pid, {}) for rank, pid in speakers.items()}
        return [
            {
                "exit_code": roster.ended[rank][0] if rank in roster.ended else None,
                "waiting": pulses.get(rank, {}).get("waiting", False),
                "operations": pulses.get(rank, {}).get("finished", 0),
                "tests": roster.tests_ended[rank],
                "line": self._output.searches[rank].last_line,
            }
            for rank in roster.ranks
        ]

    def _cast(self) -> tuple[dict[int, int], list[int]]:
        """The processes whose records can be compared, by rank, and the ranks that still run."""
        if not self._job["once"]:
            return self.roster.speakers(), self.roster.running
        inner, world = self.roster.inner()
        # A rank that has not joined may be on its way.
        alive = self._nodes.alive(inner.values())
        ended = [rank for rank, pid in inner.items() if pid not in alive]
        return inner, [rank for rank in range(world) if rank not in ended]

    def _is_deadlocked(self) -> bool:
        """Only when two looks in a row find the same hopeless state."""
        cast, running = self._cast()
        suspected, self._suspected = self._suspected, None
        comparable = self._job["once"] or self.roster.one_world
        pulses = [self._pulses.get(cast.get(rank, 0), {}) for rank in running]
        if not (comparable and all(each.get("waiting") for each in pulses)):
            return False
        found = self._ask(cast, running, 0.6)
        if waits.deadlocked(found, running):
            self._suspected = cast, running, found
        return self._suspected is not None and self._suspected == suspected

    def _ask(
        self, cast: dict[int, int], running: Collection[int], wait: float
    ) -> dict[int, Activity]:
        """What each rank is doing, or was when it ended."""
        nodes = self._nodes
        asked = nodes.alive([pid for rank, pid in cast.items() if rank in running])
        number, silent = nodes.each("ask")[0], asked & self.roster.watched
        deadline = self._now() + wait + 0.03 * len(asked)
        while silent and self._now() < deadline:
            self._listen(0.03)
            states = nodes.read("state", silent := nodes.alive(silent))
            silent = {pid for pid in silent if states.get(pid, {}).get("question") != number}
        found = {}
        states, failures = (nodes.read(kind, cast.values()) for kind in ("state", "failure"))
        for rank, pid in cast.items():
            state = states.get(pid)
            if not state or state["question"] not in (0, number):  # its last word, or its answer
                state = failures.get(pid)
            if pid in silent:
                found[rank] = Activity(answered=False)
            elif state:
                found[rank] = read_activity(state["activity"])
        return found

    def finish(self, hang: str | None) -> dict[str, object]:
        """The launch's report. The teardown gives survivors errors of its own, so it comes last."""
        roster, seconds = self.roster, self._now()
        speakers, (inner, _) = roster.speakers(), roster.inner()
        tests_failed = any(each.get("outcome") == "failed" for each in roster.events)
        found: dict[int, Activity] = {}  # by pid
        if roster.running or roster.failed_at is not None or tests_failed:
            pids = {pid: pid for pid in [*speakers.values(), *inner.values()]}
            found = self._ask(pids, pids, 1.2)
        self._listen(0)
        alive = self._nodes.alive(inner.values())
        self._output.add(self._nodes.joined("freeze"))
        found = self._with_stacks(found)
        self._nodes.each("kill")
        self._nodes.each("check")

        ranks = []
        for rank in roster.ranks:
            code, at = roster.ended.get(rank, (None, seconds))
            activity = found.get(speakers.get(rank, 0))
            if activity and not roster.one_world:
                activity = replace(activity, groups={}, operations=())
            if activity and activity.stack and code is None:
                self._output.note(rank, f"stopped this rank here\n{activity.stack}")
            ranks.append(_report(rank, speakers.get(rank), code, at, activity))
        return {
            "seconds": round(seconds, 3),
            "hang": hang,
            "ranks": ranks,
            "inner": [
                _report(rank, pid, None if pid in alive else 0, seconds, found.get(pid))
                for rank, pid in sorted(inner.items())
            ],
            "events": roster.events,
        }

    def _with_stacks(self, found: dict[int, Activity]) -> dict[int, Activity]:
        silent = [pid for pid, activity in found.items() if not activity.answered]
        roots = [self._launch["side"]["tree"], self._job["workspace"]]
        for pid, dump in self._nodes.joined("stacks", pids=silent):
            frames = stacks.from_faulthandler(dump)
            line, stack = stacks.line_of(frames, roots), stacks.text_of(frames)
            found[pid] = Activity(answered=False, line=line, stack=stack)
        return found


def _report(
    rank: int, pid: int | None, code: int | None, at: float, activity: Activity | None
) -> dict[str, object]:
    return {
        "rank": rank,
        "pid": pid,
        "exit_code": code,
        "seconds": round(at, 3),
        "activity": activity and asdict(activity),
    }
