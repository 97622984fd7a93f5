"""What a launch's events say so far: which processes there are, and how far each rank has got."""

from .protocol import Event, Job, processes


class Roster:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.ranks = processes(job)
        self.events: list[Event] = []
        self.pids: dict[int, int] = {}  # of the launched processes, by rank
        self.watched: set[int] = set()
        self.ended: dict[int, tuple[int, float]] = {}  # exit code and time, by rank
        self.failed_at: float | None = None
        self.planned: list[str] = []
        self.begun: list[str] = []  # as the first rank to begin each calls it
        self.begun_anywhere: set[str] = set()  # a parameter may name the rank
        self.stops_early = False
        self.tests_ended = dict.fromkeys(self.ranks, 0)
        self._members: dict[int, Event] = {}  # by pid, oldest first
        self._test_failed_at: float | None = None
        self._reported: set[int] = set()  # the ranks with an outcome of the current test

    def add(self, event: Event, now: float) -> None:
        self.events.append(event)
        kind, rank, pid = event["event"], event["rank"], event["pid"]
        if kind == "started":
            self.pids[rank] = pid
        elif kind == "watched":
            self.watched.add(pid)
        elif kind == "member":
            self._members.pop(pid, None)
            self._members[pid] = event
        elif kind == "ended":
            self.ended[rank] = event["code"], now
        if self.failed_at is None and (kind == "error" or (kind == "ended" and event["code"])):
            self.failed_at = now
        if self._job["program"] == "pytest" and pid == self.pids.get(rank):
            self._add_test(event, now)

    def _add_test(self, event: Event, now: float) -> None:
        kind = event["event"]
        if kind == "suite":
            self.planned = event["tests"] or self.planned
            self.stops_early = self.stops_early or event["stops"]
        elif kind == "test-start":
            self.begun_anywhere.add(event["test"])
            if self.tests_ended[event["rank"]] == len(self.begun):
                self.begun.append(event["test"])
                self._test_failed_at, self._reported = None, set()
        elif kind == "test":
            self._reported.add(event["rank"])
            if event["outcome"] == "failed" and self._test_failed_at is None:
                self._test_failed_at = now
        elif kind == "test-end":
            self.tests_ended[event["rank"]] += 1

    @property
    def running(self) -> list[int]:
        return [rank for rank in self.ranks if rank not in self.ended]

    @property
    def doomed_at(self) -> float | None:
        """When a rank failed; or failed a test, which the others are still in."""
        if self.failed_at is None and len(self._reported) < len(self.ranks):
            return self._test_failed_at
        return self.failed_at

    def speakers(self) -> dict[int, int]:
        """The process that communicates for each rank. A command's may be a shell's child."""
        return {**self.pids, **{each["rank"]: pid for pid, each in self._members.items()}}

    @property
    def one_world(self) -> bool:
        """Whether the rank numbers in the records are those of the launched processes."""
        own = [self._members[pid] for pid in self.speakers().values() if pid in self._members]
        return not self._job["once"] and all(
            (each["member"], each["world"]) == (each["rank"], len(self.ranks)) for each in own
        )

    def inner(self) -> tuple[dict[int, int], int]:
        """The processes of the last world that the program started itself, and its size."""
        found: dict[int, int] = {}
        world = 0
        for pid, each in self._members.items() if self._job["once"] else ():
            if each["member"] in found or each["world"] != world:
                found, world = {}, each["world"]
            found[each["member"]] = pid
        return found, world
