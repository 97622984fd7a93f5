"""What a test is good for, by what it did without the patches and with them."""

from dataclasses import dataclass, replace

from upstreamer.evidence.cases import PASSES
from upstreamer.evidence.run import Case, Cause
from upstreamer.prove.launches import Launch
from upstreamer.workspace.settings import Role


@dataclass(frozen=True)
class SortedTest:
    name: str  # as pytest takes it; a file, if none of its tests could be collected
    role: Role | None  # None if it is left out
    launch: Launch
    why: str = ""  # it is left out
    before: Case | None = None
    after: Case | None = None

    @property
    def file(self) -> str:
        return self.name.partition("::")[0]

    @property
    def last(self) -> Case | None:
        """What it did on the last side that it ran on."""
        return self.after or self.before

    @property
    def has_run(self) -> bool:
        return self.last is not None and self.last.outcome != "not-run"

    @property
    def is_skipped(self) -> bool:
        return self.last is not None and self.last.outcome == "skipped"

    @property
    def message(self) -> str:
        """Why it did not pass there."""
        last = self.last
        return "" if last is None else last.cause.message if last.cause else last.skip_reason

    @property
    def failure(self) -> Cause | None:
        """Its failure without the patches."""
        return self.before.cause if self.before else None


def sort_changed(before: Case | None, after: Case | None, lent: bool) -> tuple[Role | None, str]:
    """The role of a test that the patches add or change, or else why it has none.

    `lent` says that both sides ran the same tests, and so differ in the library alone.
    """
    was, now = before and before.outcome, after and after.outcome
    failure = before and before.cause
    if was in PASSES and now != "not-run":
        return "guard", ""  # which also shows it if the patches break this test
    if now not in PASSES:
        return None, _why_not_passed(after, "on both sides" if was == now else "with the patches")
    if failure and failure.kind == "timeout":
        return None, "runs out of time without the patches"
    if failure:
        return "new" if failure.new_name else "proof", ""
    if was is None and not lent:
        return "guard", ""
    if was in (None, "skipped"):  # the library decides whether it runs, as through a registry
        return "new", ""
    return None, _why_not_passed(before, "without the patches")


def sort_existing(at_pin: Case) -> tuple[Role | None, str]:
    """The same for an existing test, which has run at the pin alone."""
    if at_pin.outcome in PASSES:
        return "guard", ""
    return None, _why_not_passed(at_pin, "at the pin")


def as_flaky(test: SortedTest, failure: Case | None) -> SortedTest:
    """A guard's test is left out once it has also been seen to fail at the pin."""
    if failure is None or test.role != "guard":
        return test
    why = _why_not_passed(failure, "in some runs at the pin")
    return replace(test, role=None, why=why, before=failure)


def _why_not_passed(case: Case | None, where: str) -> str:
    if case is None or case.outcome == "not-run":
        return f"did not run {where}"
    said = (case.cause.message if case.cause else case.skip_reason).strip().partition("\n")[0]
    happens = {"failed": "fails", "skipped": "is skipped"}.get(case.outcome, "is marked xfail")
    return f"{happens} {where}: {said[:200]}".removesuffix(": ")
