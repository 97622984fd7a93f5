"""Reports each test that pytest or unittest runs in this process, whoever started them."""

import os
import re
from collections.abc import Callable, Generator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ..shared import events, lockstep, messages, stacks
from ..shared.activity import Outcome, RankError
from ..shared.digests import ABSENT, source_digest
from ..shared.events import CaseRan, Event, EventLog, PassedOver
from ..shared.job import SUBTEST, is_within, relative_to_first
from . import hooks

_UNITTEST_OUTCOMES: dict[str, Outcome] = {
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
    **dict.fromkeys(("addError", "addFailure", "addSubTest", "addUnexpectedSuccess"), "failed"),
}


def inside_a_pytest_test() -> bool:
    """A test may run a suite of its own, or crash a child, and expect that to fail."""
    return "PYTEST_CURRENT_TEST" in os.environ


def _subtest_name(test: str, description: str) -> str:
    """The name leaves out addresses, which differ from one process to the next."""
    return test + SUBTEST + stacks.storable(re.sub(r" at 0x[0-9a-f]+", "", description).strip())


def _skip_reason(report: Any) -> str:
    """pytest keeps it as the last of the file, the line and the message."""
    message = str(report.longrepr[-1]) if isinstance(report.longrepr, tuple | list) else ""
    return stacks.storable(message.removeprefix("Skipped: ")[:500])


class PytestWatch:
    """A pytest plugin, which registers itself in every session of this process."""

    def __init__(self, log: EventLog, end_test: Callable[[bool], bool] | None) -> None:
        """Ranks that keep in step give `end_test`: told whether this stops, it says if any does."""
        self._log, self._launch, self._end_test = log, log.launch, end_test
        self._tests_left: int | None = None
        self._is_xdist_worker = False  # then its controller reports
        self._session: Any = None
        self._current: str | None = None
        hooks.when_imported("_pytest.config", self._register)

    def _register(self, config: ModuleType) -> None:
        def register(start: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
            start(manager, *args, **kwargs)
            if not inside_a_pytest_test():
                manager.register(self, "upstreamer")

        wrapping = config.hookimpl(hookwrapper=True)
        wrapping(PytestWatch.pytest_runtest_makereport)
        wrapping(PytestWatch.pytest_collection_modifyitems)
        wrapping(PytestWatch.pytest_make_collect_report)
        wrapping(PytestWatch.pytest_runtest_protocol)
        hooks.wrap(config.PytestPluginManager, "__init__", register)

    def _name(self, node: Any, path: str | None = None) -> str:
        """pytest's name for a test outside its root is neither unique nor alike on both sides."""
        file = relative_to_first(path or str(node.path), self._launch.roots)
        # A parameter may be a path in the tree, which each side has elsewhere.
        test = "".join(node.nodeid.partition("::")[1:]).replace(self._launch.side.tree + os.sep, "")
        return stacks.storable(file + test)

    def _name_and_error(self, report: Any) -> tuple[str, RankError | None]:
        """What our hooks left on a report. Only xdist's report of a crashed worker has nothing."""
        path = os.path.join(self._session.config.rootpath, report.nodeid.partition("::")[0])
        name, error = getattr(report, "upstreamer", None) or (None, None)
        name = name or self._name(report, os.path.normpath(path))
        return name, messages.convert(RankError, error)

    def _add(self, event: Event) -> None:
        if not self._is_xdist_worker:
            self._log.add(event)

    def pytest_sessionstart(self, session: Any) -> None:
        self._session, self._is_xdist_worker = session, hasattr(session.config, "workerinput")
        self._add(events.Suite([], stops=bool(session.config.getoption("maxfail"))))

    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, None]:
        yield
        self._note_settings({item.path for item in items})
        ran_before = set(self._launch.leave_out if self._end_test else ())
        items[:] = [item for item in items if self._name(item) not in ran_before]
        self._tests_left = len(items)
        self._add(events.Suite(list(map(self._name, items))))

    def _note_settings(self, tests: set[Path]) -> None:
        """pytest looks for these files above each test, so the run is stale once one is written."""
        tree, workspace = self._launch.roots
        ours = [test for test in tests if not test.is_relative_to(tree)]
        for folder in sorted({folder for test in ours for folder in test.parents}):
            for file in (folder / "conftest.py", folder / "pytest.ini"):
                if is_within(str(file), workspace):
                    digest = source_digest(file.read_bytes()) if file.is_file() else ABSENT
                    self._log.add(events.RanFile(os.path.relpath(file, workspace), digest))

    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        (yield).get_result().upstreamer = (self._name(collector), None)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:  # a whole file, as by `importorskip`
            name = self._name_and_error(report)[0]
            self._add(PassedOver(name, "skipped", reason=_skip_reason(report)))

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if report.when == "collect":
            error = call.excinfo.value
            if type(error).__name__ == "CollectError":
                error = error.__cause__ or error
            described = stacks.describe(error, self._launch)
            self._add(events.Uncollected(self._name(node), error=described))

    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._current = self._name(item)
        yield

    def pytest_runtest_logstart(self) -> None:
        if self._current:
            self._add(events.CaseStarted(self._current))

    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report, error = (yield).get_result(), None
        if report.failed and call.excinfo:  # as a plain dict, which xdist can send
            error = asdict(stacks.describe(call.excinfo.value, self._launch))
        report.upstreamer = (self._name(item), error)

    def pytest_runtest_logreport(self, report: Any) -> None:
        name, error = self._name_and_error(report)
        if report.outcome not in ("passed", "skipped"):
            said, now = str(report.longrepr)[-2000:], self._launch.now()
            error = error or RankError(type="Failed", message=stacks.storable(said), at=now)
            self._add(CaseRan(name, "failed", error))
        elif hasattr(report, "context"):  # a subtest, which speaks for its test only by failing
            if report.skipped:
                message, keys = report.context.msg, report.context.kwargs
                words = [f"[{message}]"] if message else []
                words += [f"{key}={value}" for key, value in keys.items()]
                outcome: Outcome = "xfailed" if hasattr(report, "wasxfail") else "skipped"
                self._add(PassedOver(_subtest_name(name, " ".join(words)), outcome))
        elif hasattr(report, "wasxfail"):
            self._add(CaseRan(name, "xpassed" if report.passed else "xfailed"))
        elif report.skipped or report.when == "call":
            self._add(CaseRan(name, report.outcome, reason=_skip_reason(report)))

    def pytest_runtest_logfinish(self) -> None:
        self._tests_left = self._tests_left and self._tests_left - 1
        if self._end_test and self._end_test(bool(self._session.shouldfail)):
            self._session.shouldfail = self._session.shouldfail or "stopping with another rank"

    def pytest_sessionfinish(self) -> None:
        if self._end_test and self._tests_left == 0:
            lockstep.end_suite(self._launch, self._log.rank)


class UnittestWatch:
    """Wraps the methods of `unittest.TestResult`, which every runner calls."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._running: object = None  # the result that a test is running for
        self._a_subtest_passed = self._a_subtest_skipped = False
        hooks.when_imported("unittest.result", self._wrap)

    def _wrap(self, module: ModuleType) -> None:
        for method in ("startTestRun", "startTest", "stopTest", *_UNITTEST_OUTCOMES):
            hooks.wrap(module.TestResult, method, partial(self._note, method))

    def _note(self, method: str, original: Any, result: object, *args: Any, **kwargs: Any) -> Any:
        if not inside_a_pytest_test() and self._running in (None, result) and not kwargs:
            if method == "startTestRun":
                self._log.add(events.Suite([]))
            elif method == "startTest":
                self._running = result
                self._a_subtest_passed = self._a_subtest_skipped = False
                self._log.add(events.CaseStarted(_test_name(args[0])))
            elif method == "stopTest":
                self._running = None
                if self._a_subtest_skipped:  # then unittest reports no success of the test
                    outcome: Outcome = "passed" if self._a_subtest_passed else "skipped"
                    self._log.add(CaseRan(_test_name(args[0]), outcome))
            else:
                self._note_outcome(method, args[0], args[-1])
        return original(result, *args, **kwargs)

    def _note_outcome(self, method: str, test: Any, exc_info: Any) -> None:
        outcome, error, now = _UNITTEST_OUTCOMES[method], None, self._log.launch.now()
        if method == "addSubTest" and exc_info is None:
            self._a_subtest_passed = True
        elif hasattr(test, "test_case"):
            self._a_subtest_skipped = True
            words = test.id().removeprefix(test.test_case.id())
            self._log.add(PassedOver(_subtest_name(_test_name(test.test_case), words), "skipped"))
        else:
            if method == "addUnexpectedSuccess":
                error = RankError(type="Failed", message="unexpected success", at=now)
            elif outcome == "failed":
                error = stacks.describe(exc_info[1], self._log.launch)
            self._log.add(CaseRan(_test_name(test), outcome, error))


def _test_name(test: Any) -> str:
    return stacks.storable(test.id().replace("__main__.", ""))
