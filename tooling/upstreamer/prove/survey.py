"""Runs tests to find out what they are good for. These runs are trials, and no evidence."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from msgspec import structs

from upstreamer.evidence import cases
from upstreamer.evidence.run import LIMITS, Case, Run, Side
from upstreamer.harness.shared.job import SUBTEST
from upstreamer.patches import deleted_tests, file_kinds
from upstreamer.prove import launches, related_tests
from upstreamer.prove.changed_tests import WrittenTest, changed_tests, code_of
from upstreamer.prove.launches import Launch
from upstreamer.prove.sorting import SortedTest, as_flaky, sort_changed, sort_existing
from upstreamer.redaction.redactor import redactor_for
from upstreamer.upstream import series_tests
from upstreamer.validate.trials import Trials
from upstreamer.workspace.settings import Validation

_BETTER_FIRST = ("proof", "new", "guard", None)


@dataclass(frozen=True)
class Findings:
    changed: list[SortedTest]
    existing: list[SortedTest]
    lent: list[str]  # the test files that a guard's before side takes from the patches

    def without(self, failures: Iterable[Case]) -> "Findings":
        """With the guard's tests left out that have since failed at the pin."""
        by_name = {case.name: case for case in failures}

        def sorted_again(tests: list[SortedTest]) -> list[SortedTest]:
            return [as_flaky(test, by_name.get(test.name)) for test in tests]

        return Findings(sorted_again(self.changed), sorted_again(self.existing), self.lent)


@dataclass
class Survey:
    trials: Trials
    runs: list[Run] = field(default_factory=list)
    # For each test file that could not run at all, the arguments that choose its tests.
    blocked: dict[str, tuple[str, ...]] = field(default_factory=dict)
    new_files: set[str] = field(default_factory=set)  # which cannot be imported before
    ran_out_of_time: bool = False  # for the existing tests

    @cached_property
    def changed_test_files(self) -> list[str]:
        """With their helpers and data."""
        built = self.trials.built
        changed = built.repository.changed_paths(built.base, built.tip)
        tests = list(filter(file_kinds.is_test, changed))
        return sorted(built.repository.entries(built.tip, tests)) if tests else []

    def public(self, text: str) -> str:
        """A message without this machine's paths and names, as series.toml may hold it."""
        return redactor_for(self.trials.context, self.trials.series, self.runs).printed(text)

    def findings(self, budget: float) -> Findings:
        changed = self._changed()
        # A guard runs each side's own tests, but the before side has none of the new ones.
        guards_a_changed_test = any(test.role == "guard" for test in changed)
        lent = [path for path in self.changed_test_files if path not in self.new_files]
        lent = lent if guards_a_changed_test else []
        return Findings(changed, self._existing(lent, budget), lent)

    def _changed(self) -> list[SortedTest]:
        """The tests that the patches add or change. One file's trouble stays its own."""
        sorted_tests = []
        for path in filter(related_tests.is_test_file, self.changed_test_files):
            built = self.trials.built
            written = changed_tests(self._read(built.base, path), self._read(built.tip, path))
            if written != []:
                sorted_tests += self._changed_in(path, written or [])
        return sorted_tests

    def _existing(self, lent: Sequence[str], budget: float) -> list[SortedTest]:
        """The tests of the changed modules, run at the pin for `budget` seconds in all."""
        built, import_path = self.trials.built, self.trials.series.upstream.import_path
        paths = related_tests.related_files(built, import_path)
        if not paths or not budget:
            return []
        deadline = time.monotonic() + budget
        tests = self._at_pin(paths, Launch(), lent, budget)
        waiting = [test for test in tests.values() if _lacks_a_launcher(test)]
        if waiting and (left := deadline - time.monotonic()) > 0:
            paths = list(dict.fromkeys(test.file for test in waiting))
            texts = [*(test.message for test in waiting), *map(self._source, paths)]
            launch = Launch(once=False, ranks=launches.ranks_wanted(*texts))
            tests = _with_better(tests, self._at_pin(paths, launch, lent, left))
        files = series_tests.changed_files(built.repository, built.base, built.tip)
        return [test for test in tests.values() if not deleted_tests.is_deleted(test.name, files)]

    def both_sides(self, validation: Validation) -> Run:
        self.runs.append(self.trials.pair(validation))
        return self.runs[-1]

    def _changed_in(self, path: str, written: list[WrittenTest]) -> list[SortedTest]:
        """Under plain pytest first, and then in any way that the tests ask for."""
        # In pytest's expressions, `and` binds more tightly than `or`.
        chosen = " or ".join(dict.fromkeys(test.keywords for test in written))
        arguments = (path, "-k", chosen) if chosen else (path,)
        tests = self._on_both_sides(arguments, Launch()) or {}
        expects_a_launcher = launches.expects_a_launcher(self._source(path))

        tried: set[int] = set()
        while waiting := [
            test
            for test in tests.values()
            if _lacks_a_launcher(test) or (expects_a_launcher and _may_need_peers(test))
            if not launches.lacks_a_gpu(test.message, test.is_skipped, ())
        ]:
            ranks = launches.ranks_wanted(*(test.message for test in waiting), self._source(path))
            if ranks in tried:
                break
            tried.add(ranks)
            launched = self._on_both_sides(arguments, Launch(once=False, ranks=ranks)) or {}
            tests = _with_better(tests, launched)

        wanted = {name: _gpus_wanted(test, written) for name, test in tests.items()}
        if gpus := max(wanted.values(), default=0):
            launch = Launch(once=not expects_a_launcher, ranks=gpus, device="cuda")
            on_gpus = self._on_both_sides(arguments, launch)
            if on_gpus is None:  # this machine has too few
                on_gpus = {
                    name: _waiting_for(tests[name], launch) for name in tests if wanted[name]
                }
            tests = _with_better(tests, on_gpus)
        if any(test.role for test in tests.values()):
            self.blocked.pop(path, None)
        return list(tests.values())

    def _on_both_sides(
        self, arguments: tuple[str, ...], launch: Launch
    ) -> dict[str, SortedTest] | None:
        """By name; or None if this machine lacks the devices."""
        path, built = arguments[0], self.trials.built
        proof = launch.validation("changed-tests", pytest=arguments)
        lent = series_tests.lent_by_default(built.repository, built.base, built.tip, proof)
        # As a guard, it has no control. The validation that is made from it will have one.
        run = self.both_sides(structs.replace(proof, role="guard", tests_from_patch=tuple(lent)))
        if run.skipped:
            return None
        pair = run.pairs[0]
        before, after = _cases(pair.before), _cases(pair.after)
        if path in before and before[path].outcome == "failed":
            self.new_files.add(path)
        problem = _problem(pair.before) or _problem(pair.after)
        if problem or not (before or after):
            self.blocked[path] = arguments
            why = problem or (pair.after.cause and pair.after.cause.message)
            return {path: SortedTest(path, None, launch, f"could not run: {why}")}
        # A side that could not collect the file has the file's outcome for each of its tests.
        tests, names = {}, before if path in after and before else after
        for name in names:
            was, now = before.get(name) or before.get(path), after.get(name) or after.get(path)
            role, why = sort_changed(was, now, bool(lent))
            tests[name] = SortedTest(name, role, launch, why, was, now)
        return tests

    def _at_pin(
        self, paths: list[str], launch: Launch, lent: Sequence[str], seconds: float
    ) -> dict[str, SortedTest]:
        validation = launch.validation(
            "existing-tests",
            role="guard",
            pytest=(*paths, "--continue-on-collection-errors"),
            tests_from_patch=tuple(lent),
            timeout=seconds,
        )
        # --timeout is for the validations, and must not lengthen the budget.
        options = self.trials.options
        options = replace(options, overrides=structs.replace(options.overrides, timeout=None))
        self.runs.append(replace(self.trials, options=options).before_alone(validation))
        side = self.runs[-1].pairs[0].before
        if problem := _problem(side):
            why = f"could not run: {problem}"
            return {path: SortedTest(path, None, launch, why) for path in paths}
        tests, ran_out = {}, side.seconds >= seconds
        self.ran_out_of_time |= ran_out
        for name, case in _cases(side).items():
            if case.cause and ran_out and case.cause.kind in LIMITS:
                case = Case(name, "not-run")  # the budget ended in it
            role, why = sort_existing(case)
            tests[name] = SortedTest(name, role, launch, why, before=case)
        return tests

    def _source(self, path: str) -> str:
        """A test file, with the conftest.py files above it."""
        paths = [path, *(str(folder / "conftest.py") for folder in PurePosixPath(path).parents)]
        tip = self.trials.built.tip
        return "\n".join(self._read(tip, path).decode(errors="replace") for path in paths)

    def _read(self, commit: str, path: str) -> bytes:
        repository = self.trials.built.repository
        return repository.content(repository.entry(commit, path))


def _cases(side: Side) -> dict[str, Case]:
    return {case.name: case for case in side.tests if SUBTEST not in case.name}


def _problem(side: Side) -> str | None:
    """Why a side's tests tell nothing. One with no test that ran still tells why none did."""
    if side.status == "error" and side.cause and not cases.ran_no_test(side):
        return side.cause.message
    return None


def _starts_ranks(test: SortedTest) -> bool:
    return any(case and (case.world_size or 1) > 1 for case in (test.before, test.after))


def _lacks_a_launcher(test: SortedTest) -> bool:
    return not test.role and not _starts_ranks(test) and launches.lacks_a_launcher(test.message)


def _may_need_peers(test: SortedTest) -> bool:
    """A test that is written for torchrun may also pass alone, where the bug does not show."""
    return test.role in (None, "guard") and not _starts_ranks(test)


def _gpus_wanted(test: SortedTest, written: Iterable[WrittenTest]) -> int:
    """0 unless it is left out for want of one."""
    code = code_of(test.name, written)
    if test.role or not launches.lacks_a_gpu(test.message, test.is_skipped, code):
        return 0
    return launches.gpus_wanted(test.message, code)


def _waiting_for(test: SortedTest, launch: Launch) -> SortedTest:
    """A test that has not run is taken for a proof, unless its file already needs a new name."""
    is_new = test.failure is not None and test.failure.new_name is not None
    return SortedTest(test.name, "new" if is_new else "proof", launch)


def _with_better(
    tests: dict[str, SortedTest], again: dict[str, SortedTest]
) -> dict[str, SortedTest]:
    """Each test in the way of starting it that gives it the better role, or else in the first."""
    merged = dict(tests)
    for name, test in again.items():
        first = tests.get(name)
        had = first.role if first else None
        is_better = _BETTER_FIRST.index(test.role) < _BETTER_FIRST.index(had)
        # Under torchrun, a test that still does not pass may now say what else it lacks.
        if is_better or (had is None and not test.launch.once):
            merged[name] = test
    collected = {test.file for test in merged.values() if test.name != test.file}
    return {name: test for name, test in merged.items() if name not in collected}
