"""Validates several series at the same time, where cores and GPUs are to spare.

Each such series gets a forked process, which behaves like a command of its own: the same locks
keep it apart from the others, and a signal ends it in the same way.
"""

import multiprocessing
import os
import signal
import traceback
from collections import deque
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from upstreamer.base.errors import EXPECTED_ERRORS, UnavailableError, explained
from upstreamer.base.locks import Say
from upstreamer.evidence import overrides
from upstreamer.evidence.wording import describe_exit
from upstreamer.harness.shared import reaper
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.harness.shared.reports import RankProgress
from upstreamer.validate.independence import is_independent
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.validate import choose_validations
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series

T = TypeVar("T")
Work = Callable[[Context, str, RunOptions], T]
ShowRanks = Callable[[Mapping[str, Sequence[RankProgress]]], None]  # by series


@dataclass(frozen=True)
class _Demand:
    ranks: int
    gpus: int


class _Machine:
    """What a command may use at one time."""

    def __init__(self, jobs: int | None) -> None:
        self._jobs, self._cores = jobs, len(os.sched_getaffinity(0))
        self.gpus = DEVICES["cuda"].find(os.environ)
        # A series must run on the same model as it would alone.
        self.shared_gpus = [gpu.id for gpu in self.gpus if gpu.model == self.gpus[0].model]

    def has_room(self, demands: Sequence[_Demand | None]) -> bool:
        """None is the demand of a series that runs alone."""
        known = [demand for demand in demands if demand]
        if len(known) < len(demands) or sum(d.gpus for d in known) > len(self.shared_gpus):
            return False
        if self._jobs:
            return len(known) <= self._jobs
        return sum(demand.ranks for demand in known) <= self._cores


def each_series(
    context: Context,
    names: Sequence[str],
    options: RunOptions,
    work: Work[T],
    show_ranks: ShowRanks,
    jobs: int | None = None,
    only: Collection[str] = (),
) -> Generator[tuple[str, Callable[[], T]], None, None]:
    """Each name, in order, with a function that returns the work's result or raises its error.

    Call that before taking the next. Closing the iterator ends all that still runs.
    """
    if jobs == 1 or not names[1:]:
        yield from ((name, partial(work, context, name, options)) for name in names)
        return
    machine = _Machine(jobs)
    waiting = deque((name, _demand(context, name, options, only, machine)) for name in names)
    started: deque[_Worker[T]] = deque()
    try:
        while waiting or started:
            running = [worker for worker in started if worker.outcome is None]
            beside = [worker.demand for worker in running] or [d for _, d in list(waiting)[1:2]]
            if started and (outcome := started[0].outcome):
                show_ranks({})  # out of the way of the result's lines
                yield started.popleft().name, outcome
            elif waiting and beside and machine.has_room([waiting[0][1], *beside]):
                name, demand = waiting.popleft()
                taken = {gpu for worker in running for gpu in worker.gpus}
                free = tuple(gpu for gpu in machine.shared_gpus if gpu not in taken)
                started.append(
                    worker := _Worker[T](name, demand, free[: demand.gpus if demand else 0])
                )
                worker.start(context, work, replace(options, gpus=worker.gpus))
            elif running:
                ready = wait([worker.messages for worker in running])
                for worker in (worker for worker in running if worker.messages in ready):
                    worker.receive(context.say)
                show_ranks({worker.name: worker.ranks for worker in running})
            else:
                name, _ = waiting.popleft()
                yield name, partial(work, context, name, options)
    finally:
        alive = [worker.process for worker in started if worker.process and worker.process.pid]
        for process in alive:
            process.terminate()
        for process in alive:
            process.join()
        show_ranks({})


def _demand(
    context: Context, name: str, options: RunOptions, only: Collection[str], machine: _Machine
) -> _Demand | None:
    given = options.overrides
    with suppress(*EXPECTED_ERRORS):  # the series then runs alone, and reports the error
        series = load_series(context.workspace, name)
        chosen = choose_validations(series, only)
        planned = [overrides.applied(each, given.changes(each)) for each in chosen]
        # One that lacks GPUs is skipped.
        planned = [v for v in planned if v.device != "cuda" or v.ranks <= len(machine.gpus)]
        demand = _Demand(
            ranks=max((validation.ranks for validation in planned), default=0),
            gpus=max((v.ranks for v in planned if v.device == "cuda"), default=0),
        )
        may_share = planned and machine.has_room([demand, _Demand(1, 0)])
        if may_share and (given.repeat or 1) == 1 and is_independent(context, series, planned):
            return demand
    return None


class _Worker(Generic[T]):
    def __init__(self, name: str, demand: _Demand | None, gpus: tuple[str, ...]) -> None:
        self.name, self.demand, self.gpus = name, demand, gpus
        self.ranks: Sequence[RankProgress] = ()
        self.outcome: Callable[[], T] | None = None
        self.process: multiprocessing.context.ForkProcess | None = None

    def start(self, context: Context, work: Work[T], options: RunOptions) -> None:
        self.messages, theirs = multiprocessing.Pipe(duplex=False)
        arguments = os.getpid(), theirs, context, self.name, work, options
        self.process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        with theirs:
            self.process.start()

    def receive(self, say: Say) -> None:
        try:
            kind, value = self.messages.recv()
        except (EOFError, OSError):
            kind, value = "lost", None
        if kind == "ranks":
            self.ranks = value
        elif kind == "say":
            say(value)
        elif self.process:
            self.process.join()
            self.messages.close()
            if kind == "lost":
                how = describe_exit(self.process.exitcode)
                value = UnavailableError(f"the process that validated it ended early ({how})")
            self.ranks, self.outcome = (), partial(_returned_or_raised, value)


def _returned_or_raised(value: Any) -> Any:
    if isinstance(value, Exception):
        raise value
    return value


def _serve(
    command: int,
    messages: Connection,
    context: Context,
    name: str,
    work: Work[T],
    options: RunOptions,
) -> None:
    def end(number: int, _frame: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # a second must not cut the clean-up short
        raise SystemExit(128 + number)

    def send(kind: str, value: object) -> None:
        messages.send((kind, value))

    # The terminal's signals reach the command too, which then sends SIGTERM.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTERM, end)
    reaper.die_with_parent(command, signal.SIGTERM)
    context.cache.say = say = partial(send, "say")
    try:
        send(
            "end", work(replace(context, say=say, show_ranks=partial(send, "ranks")), name, options)
        )
    except EXPECTED_ERRORS as error:
        send("end", explained(error))
    except Exception:
        send("end", RuntimeError(traceback.format_exc()))
