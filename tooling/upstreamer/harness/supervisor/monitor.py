"""Follows one launch until it is over, and collects the evidence before anything is killed."""

import signal
from collections.abc import Callable, Collection
from dataclasses import replace

from ..shared import events, stacks, waits
from ..shared.activity import Activity
from ..shared.events import Beat, Event, Joined
from ..shared.job import DEADLOCK, STALLED, TIMEOUT, Job, Launch
from ..shared.reports import LaunchReport, Prompt, RankProgress, RankReport
from .node import Node
from .nodes import Nodes
from .output import Output
from .parents import LaunchError

# After one rank fails, the others get this long to end in their own way. Stopping them at once
# could silence the culprit, whose peers sometimes fail first.
_GRACE_SECONDS = 3.0
_QUIET_SECONDS = 0.4  # with no finished operation, before the ranks are asked what they wait for
_LOOK_SECONDS = 0.1
_SHORTEST_HANG_SECONDS = 2.0


class CannotForkError(Exception):
    """A forked rank would not do what a new interpreter does, for this reason."""


class Stillness:
    """Measures how long some sign of life has stayed the same."""

    def __init__(self) -> None:
        self._sign: object = None
        self._changed_at = self._longest_pause = 0.0

    def seconds(self, sign: object, now: float) -> float:
        if sign != self._sign:
            self._longest_pause = max(self._longest_pause, now - self._changed_at)
            self._sign, self._changed_at = sign, now
        return now - self._changed_at

    def is_only_a_pause(self, now: float, timeout: float) -> bool:
        """Whether a side that reaches its timeout has been still too briefly to have hung."""
        hang = max(2 * self._longest_pause, timeout / 10, _SHORTEST_HANG_SECONDS)
        return now - self._changed_at < min(timeout / 2, hang)


class Roster:
    """What a launch's events say so far: which processes there are, and how far each has got."""

    def __init__(self, job: Job) -> None:
        self._job, self.ranks = job, job.processes
        self.events: list[Event] = []
        self.pids: dict[int, int] = {}  # of the launched processes, by rank
        self.watched: set[int] = set()
        self.paused: set[int] = set()  # the processes in the debugger
        self.ended: dict[int, tuple[int, float]] = {}  # exit code and time, by rank
        self.failed_at: float | None = None
        self.begun: list[str] = []  # the tests, as the first rank to begin each calls it
        self.begun_anywhere: set[str] = set()  # a parameter may name the rank
        self.tests_ended = dict.fromkeys(self.ranks, 0)
        self._planned, self._stops_early = 0, False
        self._members: dict[int, Joined] = {}  # by pid, oldest first
        self._test_failed_at: float | None = None
        self._reported: set[int] = set()  # the ranks with an outcome of the current test

    def add(self, event: Event, now: float) -> None:
        self.events.append(event)
        failed = isinstance(event, events.ProgramRaised)
        if isinstance(event, events.Started):
            self.pids[event.rank] = event.pid
        elif isinstance(event, events.Watched):
            self.watched.add(event.pid)
        elif isinstance(event, events.Paused):
            self.paused.add(event.pid)
        elif isinstance(event, events.Resumed):
            self.paused.discard(event.pid)
            self._stops_early |= event.has_quit
        elif isinstance(event, Joined):
            self._members.pop(event.pid, None)
            self._members[event.pid] = event
        elif isinstance(event, events.Ended):
            self.ended[event.rank], failed = (event.code, now), event.code != 0
        elif self._job.program == "pytest" and event.pid == self.pids.get(event.rank):
            self._add_of_tests(event, now)
        if failed and self.failed_at is None:
            self.failed_at = now

    def _add_of_tests(self, event: Event, now: float) -> None:
        if isinstance(event, events.Suite):
            self._planned = len(event.tests) or self._planned
            self._stops_early |= event.stops
        elif isinstance(event, events.CaseStarted):
            self.begun_anywhere.add(event.test)
            if self.tests_ended[event.rank] == len(self.begun):
                self.begun.append(event.test)
                self._test_failed_at, self._reported = None, set()
        elif isinstance(event, events.CaseRan):
            self._reported.add(event.rank)
            if event.outcome == "failed" and self._test_failed_at is None:
                self._test_failed_at = now
        elif isinstance(event, events.CaseEnded):
            self.tests_ended[event.rank] += 1

    @property
    def running(self) -> list[int]:
        return [rank for rank in self.ranks if rank not in self.ended]

    @property
    def doomed_at(self) -> float | None:
        """When a rank failed, or failed a test that the other ranks are still in."""
        if self.failed_at is None and len(self._reported) < len(self.ranks):
            return self._test_failed_at
        return self.failed_at

    @property
    def has_tests_left(self) -> bool:
        """Whether the launch ended inside a test, with others that should still run."""
        cut_short = min(self.tests_ended.values()) < len(self.begun) < self._planned
        return cut_short and not self._stops_early

    def speakers(self) -> dict[int, int]:
        """The process that communicates for each rank. A command's may be a shell's child."""
        return {**self.pids, **{joined.rank: pid for pid, joined in self._members.items()}}

    @property
    def is_one_world(self) -> bool:
        """Whether the rank numbers in the records are those of the launched processes."""
        members = filter(None, map(self._members.get, self.speakers().values()))
        return not self._job.once and all(
            (joined.member, joined.world) == (joined.rank, len(self.ranks)) for joined in members
        )

    def inner(self) -> tuple[dict[int, int], int]:
        """The processes, by rank, of the last world that the program started, and its size."""
        pids: dict[int, int] = {}
        world = 0
        for pid, joined in self._members.items() if self._job.once else ():
            if joined.member in pids or joined.world != world:
                pids, world = {}, joined.world
            pids[joined.member] = pid
        return pids, world


class Monitor:
    def __init__(
        self,
        launch: Launch,
        nodes: Nodes,
        output: Output,
        show: Callable[[list[RankProgress]], None],
    ) -> None:
        self._launch, self._job = launch, launch.job
        self._nodes, self._output, self._show = nodes, output, show
        self.roster = Roster(launch.job)
        self._lockstep: dict[str, int] = {}
        self._beats: dict[int, Beat] = {}  # by pid
        self._suspected: object = None  # the deadlock that the last look found
        self.paused_seconds = 0.0

    def _now(self) -> float:
        """The launch's clock, which stands still while a process is in the debugger."""
        return self._launch.now() - self.paused_seconds

    def follow(self, seconds: float) -> LaunchReport:
        """Wait for the ranks to end, for a deadlock, or for a limit. Then end what is left."""
        job, roster, life, work = self._job, self.roster, Stillness(), Stillness()
        looked_at = asked_at = 0.0
        while True:
            self._listen(0.005 if self._now() < 2 else 0.03)
            self._wait_for_debuggers()
            if not roster.running:
                return self._finish()
            if (now := self._now()) - looked_at < _LOOK_SECONDS:
                continue
            looked_at = now
            self._beats.update(self._nodes.merged(Node.beats, list(roster.watched)))
            self._show(list(map(self._progress, roster.ranks)))
            done = [beat.operations for beat in self._beats.values()], len(roster.events)
            imports = [beat.imports for beat in self._beats.values()]
            # Ranks that have not started yet are not still: their interpreters are loading.
            still = life.seconds((done, imports, self._output.size) if roster.pids else now, now)

            if roster.doomed_at is not None:
                if now - roster.doomed_at > _GRACE_SECONDS:
                    return self._finish()
            elif now > seconds:
                is_slow = life.is_only_a_pause(now, job.timeout)
                return replace(self._finish(TIMEOUT.format(job.timeout)), was_progressing=is_slow)
            elif job.stall is not None and still > job.stall:
                return self._finish(STALLED.format(job.stall))
            if min(work.seconds(done, now), now - asked_at) > _QUIET_SECONDS and job.end_deadlocks:
                if self._is_deadlocked() and not roster.paused:
                    return self._finish(DEADLOCK if roster.doomed_at is None else None)
                asked_at = self._now()

    def _wait_for_debuggers(self) -> None:
        began = self._launch.now()
        while self.roster.paused and self.roster.running and self._nodes.alive(self.roster.paused):
            self._listen(0.01)
            self.paused_seconds += (now := self._launch.now()) - began
            began, self._suspected = now, None
        self.roster.paused.clear()

    def _listen(self, wait: float) -> None:
        nodes = self._nodes.call(Node.listen, wait, self._lockstep)
        self._lockstep = {name: count for news in nodes for name, count in news.lockstep.items()}
        for news in nodes:
            self._output.add(news.output)
            for event in news.events:
                if isinstance(event, events.CannotFork):
                    raise CannotForkError(event.why)
                if isinstance(event, events.Ended) and event.rank == events.NO_RANK:
                    raise LaunchError(event.code)
                self.roster.add(event, self._now())
        for event in (event for news in nodes for event in news.events):
            if isinstance(event, events.Prompted):
                self._listen(0)  # what the debugger printed first
                self._output.to_user(Prompt(event.text, event.member, event.answer_file))

    def _progress(self, rank: int) -> RankProgress:
        roster, line = self.roster, self._output.searches[rank].last_line
        beat = self._beats.get(roster.speakers().get(rank, 0), Beat())
        code = roster.ended[rank][0] if rank in roster.ended else None
        return RankProgress(code, beat.waiting, beat.operations, roster.tests_ended[rank], line)

    def _is_deadlocked(self) -> bool:
        """Whether this look and the last both find the ranks in the same hopeless state."""
        suspected, self._suspected = self._suspected, None
        pids, running = self.roster.speakers(), self.roster.running
        if self._job.once:
            pids, world = self.roster.inner()
            alive = self._nodes.alive(pids.values())
            # A rank that has not joined may be on its way.
            running = [rank for rank in range(world) if rank not in pids or pids[rank] in alive]
            if not running:  # the program is alone, and may wait for a thread of its own
                pids, running = self.roster.pids, self.roster.running
        elif not self.roster.is_one_world:
            return False
        if not all(self._beats.get(pids.get(rank, 0), Beat()).waiting for rank in running):
            return False
        by_pid = self._ask(pids.values(), [pids[rank] for rank in running], 0.6)
        activities = {rank: by_pid[pid] for rank, pid in pids.items() if pid in by_pid}
        if waits.deadlocked(activities, running):
            self._suspected = pids, running, activities
        return self._suspected is not None and self._suspected == suspected

    def _ask(
        self, pids: Collection[int], running: Collection[int], seconds: float
    ) -> dict[int, Activity]:
        """What each process is doing, or was when it ended. The `running` get time to answer."""
        nodes, asked = self._nodes, self._nodes.alive(running)
        question, silent = nodes.call(Node.ask)[0], asked & self.roster.watched
        deadline = self._now() + seconds + 0.03 * len(asked)
        while silent and self._now() < deadline:
            self._listen(0.03)
            states = nodes.merged(Node.states, list(silent := nodes.alive(silent)), question)
            silent -= {pid for pid, state in states.items() if state.question == question}
        states = nodes.merged(Node.states, list(pids), question)
        activities = {pid: state.activity for pid, state in states.items()}
        return waits.with_all_messages(activities | dict.fromkeys(silent, Activity(answered=False)))

    def _finish(self, hang: str | None = None) -> LaunchReport:
        """Killing gives the surviving ranks errors of its own, so it comes after the questions."""
        nodes, roster, seconds = self._nodes, self.roster, self._now()
        speakers, (inner, _) = roster.speakers(), roster.inner()
        outcomes = [event.outcome for event in roster.events if isinstance(event, events.CaseRan)]
        activities: dict[int, Activity] = {}
        if roster.running or roster.failed_at is not None or "failed" in outcomes:
            pids = {*speakers.values(), *inner.values()}
            activities = self._ask(pids, pids, 1.2)
        self._listen(0)
        alive = nodes.alive(inner.values())
        self._output.add(nodes.merged(Node.freeze))
        silent = [pid for pid, activity in activities.items() if not activity.answered]
        for pid, dump in nodes.merged(Node.dump_stacks, silent).items():
            frames = stacks.from_faulthandler(dump)
            activities[pid] = stacks.with_stack(activities[pid], frames, self._launch)
        nodes.call(Node.kill)

        report = LaunchReport(round(seconds, 3), hang, [], [], roster.events)
        for rank in roster.ranks:
            code, at = roster.ended.get(rank, (None, seconds))
            activity = activities.get(speakers.get(rank, 0))
            if activity and not roster.is_one_world:
                activity = replace(activity, groups={}, operations=())
            if activity and activity.stack and code is None:
                self._output.note(rank, f"stopped this rank here\n{activity.stack}")
            speaker, search = speakers.get(rank), self._output.searches[rank]
            said = search.abort_message if code == -signal.SIGABRT else ""
            search.abort_message = ""  # the next launch has the same log
            report.ranks.append(RankReport(rank, speaker, code, round(at, 3), activity, said))
        for rank, pid in sorted(inner.items()):
            code = None if pid in alive else 0
            report.inner.append(RankReport(rank, pid, code, report.seconds, activities.get(pid)))
        return report
