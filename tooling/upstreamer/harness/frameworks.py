"""Reports each test that pytest or unittest runs in this process, whoever started them."""

import os
import re
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from . import failures, hooks, stacks
from .protocol import ABSENT, Events, is_within, source_digest

SUBTEST = ", subtest "  # between a test's name and that of a part of it
_OUTCOMES = {
    "addSuccess": "passed",
    "addError": "failed",
    "addFailure": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
    "addUnexpectedSuccess": "failed",
}


def _inside_a_test() -> bool:
    """A test may run a suite of its own, and expect that to fail."""
    return "PYTEST_CURRENT_TEST" in os.environ


def _subtest_name(test: str, description: str) -> str:
    """Without addresses, which differ from one process to the next."""
    return test + SUBTEST + stacks.storable(re.sub(r" at 0x[0-9a-f]+", "", description).strip())


def _plain_error(kind: str, message: str, at: float) -> dict[str, Any]:
    return {"type": kind, "message": message, "at": at}


class PytestWatch:
    def __init__(
        self,
        events: Events,
        now: Callable[[], float],
        roots: list[str],
        leave_out: list[str],
        after_test: Callable[[bool], bool],
        after_all: Callable[[], None],
    ) -> None:
        """`after_test` is told whether this process will stop early, and says whether any will."""
        self._events, self._now, self._roots = events, now, roots
        self._leave_out, self._after_test = frozenset(leave_out), after_test
        self._after_all = after_all
        self._left: int | None = None  # how many tests have not ended
        self._reports = True
        self._session: Any = None
        self._current: str | None = None

    def install(self) -> None:
        hooks.when_imported("_pytest.config", self._wrap)

    def _wrap(self, config: ModuleType) -> None:
        def register(start: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
            start(manager, *args, **kwargs)
            if not _inside_a_test():
                manager.register(self, "upstreamer")

        wrapping = config.hookimpl(hookwrapper=True)
        wrapping(PytestWatch.pytest_runtest_makereport)
        wrapping(PytestWatch.pytest_collection_modifyitems)
        wrapping(PytestWatch.pytest_make_collect_report)
        wrapping(PytestWatch.pytest_runtest_protocol)
        hooks.wrap(config.PytestPluginManager, "__init__", register)

    def _name(self, node: Any) -> str:
        """pytest's own, for a file outside its root, is neither unique nor alike on both sides."""
        return self._name_at(str(node.path), node.nodeid)

    def _name_and_error(self, report: Any) -> tuple[str, dict[str, Any] | None]:
        """Only xdist's report of a worker that crashed has not been through our hooks."""
        path = os.path.join(self._session.config.rootpath, report.nodeid.partition("::")[0])
        own = getattr(report, "upstreamer", None)
        return own or (self._name_at(os.path.normpath(path), report.nodeid), None)

    def _name_at(self, path: str, nodeid: str) -> str:
        root = next((each for each in self._roots if is_within(path, each)), None)
        file = os.path.relpath(path, root) if root else path
        return stacks.storable(file + "".join(nodeid.partition("::")[1:]))

    def _add(self, event: str, **fields: object) -> None:
        if self._reports:
            self._events.add(event, **fields)

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session
        self._reports = not hasattr(session.config, "workerinput")  # xdist's controller does
        self._add("suite", tests=[], stops=bool(session.config.getoption("maxfail")))

    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, None]:
        yield
        self._note_settings({each.path for each in items})
        items[:] = [each for each in items if self._name(each) not in self._leave_out]
        self._left = len(items)
        self._add("suite", tests=list(map(self._name, items)), stops=False)

    def _note_settings(self, tests: set[Path]) -> None:
        """pytest looks for these above each test, so the run is stale once one is written."""
        tree, workspace = self._roots
        ours = [each for each in tests if not each.is_relative_to(tree)]
        for folder in sorted({folder for each in ours for folder in each.parents}):
            for file in (folder / "conftest.py", folder / "pytest.ini"):
                if is_within(str(file), workspace):
                    digest = source_digest(file.read_bytes()) if file.is_file() else ABSENT
                    self._events.add("file", path=os.path.relpath(file, workspace), sha256=digest)

    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        (yield).get_result().upstreamer = (self._name(collector), None)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:  # a whole file, as by `importorskip`
            self._add("passed-over", test=self._name_and_error(report)[0], outcome="skipped")

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if report.when == "collect":
            error = call.excinfo.value
            if type(error).__name__ == "CollectError":
                error = error.__cause__ or error
            described = failures.describe(error, self._now())
            self._add("uncollected", test=self._name(node), error=described)

    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._current = self._name(item)
        yield

    def pytest_runtest_logstart(self) -> None:
        if self._current:
            self._add("test-start", test=self._current)

    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        error = call.excinfo and failures.describe(call.excinfo.value, self._now())
        report.upstreamer = (self._name(item), error if report.failed else None)

    def pytest_runtest_logreport(self, report: Any) -> None:
        name, error = self._name_and_error(report)
        if report.outcome not in ("passed", "skipped"):
            error = error or _plain_error("Failed", str(report.longrepr)[-2000:], self._now())
            self._add("test", test=name, outcome="failed", error=error)
        elif hasattr(report, "context"):  # a subtest, which speaks for its test only by failing
            if report.skipped:
                message, keys = report.context.msg, report.context.kwargs
                said = [f"[{message}]"] * bool(message) + [f"{k}={v}" for k, v in keys.items()]
                outcome = "xfailed" if hasattr(report, "wasxfail") else "skipped"
                self._add("passed-over", test=_subtest_name(name, " ".join(said)), outcome=outcome)
        elif hasattr(report, "wasxfail"):
            self._add("test", test=name, outcome="xpassed" if report.passed else "xfailed")
        elif report.skipped or report.when == "call":
            self._add("test", test=name, outcome=report.outcome)

    def pytest_runtest_logfinish(self) -> None:
        self._left = self._left and self._left - 1
        if self._reports and self._after_test(bool(self._session.shouldfail)):
            self._session.shouldfail = self._session.shouldfail or "stopping with another rank"

    def pytest_sessionfinish(self) -> None:
        if self._left == 0:
            self._after_all()


class UnittestWatch:
    def __init__(self, events: Events, now: Callable[[], float]) -> None:
        self._events, self._now = events, now
        self._running: object = None  # the result that a test is running for
        self._a_subtest_passed = self._a_subtest_skipped = False

    def install(self) -> None:
        hooks.when_imported("unittest.result", self._wrap)

    def _wrap(self, module: ModuleType) -> None:
        for name in ("startTestRun", "startTest", "stopTest", *_OUTCOMES):
            hooks.wrap(module.TestResult, name, partial(self._note, name))

    def _note(self, name: str, call: Any, result: object, *args: Any, **kwargs: Any) -> Any:
        if not _inside_a_test() and self._running in (None, result) and not kwargs:
            if name == "startTestRun":
                self._events.add("suite", tests=[], stops=False)
            elif name == "startTest":
                self._running = result
                self._a_subtest_passed = self._a_subtest_skipped = False
                self._events.add("test-start", test=_test_name(args[0]))
            elif name == "stopTest":
                self._running = None
                if self._a_subtest_skipped:  # then unittest reports no success of the test
                    outcome = "passed" if self._a_subtest_passed else "skipped"
                    self._events.add("test", test=_test_name(args[0]), outcome=outcome)
            else:
                self._outcome(name, args[0], args[-1])
        return call(result, *args, **kwargs)

    def _outcome(self, name: str, test: Any, last: Any) -> None:
        if name == "addSubTest" and last is None:
            self._a_subtest_passed = True
            return
        if hasattr(test, "test_case"):
            self._a_subtest_skipped = True
            description = test.id().removeprefix(test.test_case.id())
            part = _subtest_name(_test_name(test.test_case), description)
            self._events.add("passed-over", test=part, outcome="skipped")
            return
        error = None
        if name == "addUnexpectedSuccess":
            error = _plain_error("Failed", "unexpected success", self._now())
        elif _OUTCOMES[name] == "failed":
            error = failures.describe(last[1], self._now())
        self._events.add("test", test=_test_name(test), outcome=_OUTCOMES[name], error=error)


def _test_name(test: Any) -> str:
    return stacks.storable(test.id().replace("__main__.", ""))
