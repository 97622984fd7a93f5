"""The pure rules: verdicts, pooling, blame and exit codes."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from upstreamer.base.errors import Exit, worst
from upstreamer.evidence import cases
from upstreamer.evidence.expected_failure import ends_deadlocks
from upstreamer.evidence.overrides import Overrides
from upstreamer.evidence.run import Case, Cause, Hardware, Inputs, Pair, Rank, RankError, Run, Side
from upstreamer.evidence.verdicts import judge, series_result
from upstreamer.validate.blame.rules import find_cause
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Validation

CAUSES = {
    "P": None,
    "F": Cause("exception", (1,), "ValueError: the bug"),
    "O": Cause("exception", (1,), "OSError: another thing"),
    "H": Cause("hang", (0, 1), "hang: timeout after 5 s"),
    "E": Cause("import", (0,), "toy was imported from elsewhere"),
    "N": Cause("no-test", (), "no test was collected (ImportError: at times)"),
}


def run(letters):
    """'FP' fails before and passes after; '--' was skipped."""
    sides = [
        Side(
            status={"P": "passed", "E": "error", "N": "error"}.get(each, "failed"),
            cause=CAUSES[each],
            tree=tree,
        )
        for each, tree in zip(letters, "ab", strict=True)
        if each != "-"
    ]
    pin, now = Pin(commit="0" * 40), datetime.now(UTC)
    return Run(
        format=1,
        id=letters,
        series="toy/fix",
        validation="cpu",
        started=now,
        finished=now,
        inputs=Inputs(
            pin=pin, diffs=(), setup=(), settings={}, requirements={}, imports={}, files={}
        ),
        hardware=Hardware(system="", cpu="", cores=1),
        pairs=(Pair(*sides),) if sides else (),
        skipped=None if sides else "no device",
    )


@pytest.mark.parametrize(
    ("role", "fails_with", "runs", "verdict"),
    [
        ("proof", None, "--", "skipped"),
        ("proof", None, "EP", "inconclusive"),
        ("proof", None, "FE", "inconclusive"),
        ("guard", None, "PE", "inconclusive"),
        ("proof", None, "PF", "regressed"),
        ("guard", None, "PH", "regressed"),
        ("guard", None, "PP", "holds"),
        ("guard", None, "FP", "inconclusive"),
        ("guard", None, "FF", "inconclusive"),
        ("proof", None, "PP", "not-reproduced"),
        ("proof", "the bug", "OP", "inconclusive"),
        ("proof", "the bug", "OF", "inconclusive"),
        ("proof", "the bug", "HP", "inconclusive"),
        ("proof", None, "HP", "inconclusive"),
        ("proof", "hang", "HP", "fixed"),
        ("proof", "the bug", "FO", "still-failing"),
        ("proof", None, "FH", "still-failing"),
        ("proof", "^ValueError: the", "FP", "fixed"),
        ("proof", None, "OP", "fixed"),
        # Pooled runs, oldest first.
        ("proof", None, "FF FP FP FP", "still-failing"),
        ("guard", None, "PF PP PP", "regressed"),
        ("guard", None, "FP PP", "inconclusive"),
        ("proof", "the bug", "OP FP", "inconclusive"),
        ("proof", None, "PP FP", "inconclusive"),
        ("proof", None, "PP FP FP FP FP", "fixed"),
        ("proof", None, "EE FP", "fixed"),
        ("proof", None, "EF FP", "still-failing"),
        ("proof", None, "FP EE", "inconclusive"),
        ("proof", None, "PE FP", "inconclusive"),
        ("proof", None, "FN FP", "inconclusive"),
        ("guard", None, "PN PP", "inconclusive"),
        ("proof", None, "NN FP", "fixed"),
        ("proof", None, "FF --", "still-failing"),
        ("proof", None, "-- FP", "fixed"),
    ],
)
def test_the_first_row_that_fits_decides(role, fails_with, runs, verdict):
    validation = Validation(name="cpu", script="x.py", ranks=2, role=role, fails_with=fails_with)
    assert judge(validation, [run(each) for each in runs.split()]).verdict == verdict


def suite_run(before, after):
    """Each side is a test's outcome by its name."""

    def side(outcomes, tree):
        cause = CAUSES["F"] if "failed" in outcomes.values() else None
        tests = (Case(name, it, cause if it == "failed" else None) for name, it in outcomes.items())
        status = "failed" if cause else "passed"
        return Side(status=status, cause=cause, tree=tree, tests=tuple(tests))

    return replace(run("FP"), pairs=(Pair(side(before, "a"), side(after, "b")),))


def judged(*runs):
    return judge(Validation(name="cpu", pytest=(), ranks=2), runs)


def test_running_again_does_not_erase_a_failure_that_became_a_skip():
    def ran(before, after):
        return suite_run({"a": before, "b": "passed"}, {"a": after, "b": "passed"})

    found = judged(ran("failed", "skipped"), ran("failed", "passed"))
    assert (found.verdict, found.tests[0].change) == ("inconclusive", "hidden")
    assert cases.outcome(found.tests[0].after) == "skipped"
    assert judged(ran("skipped", "skipped"), *[ran("failed", "passed")] * 4).verdict == "fixed"


@pytest.mark.parametrize("whole", ["setUpClass (T)", "setUpModule (__main__)"])
def test_a_setup_that_failed_stands_for_its_tests_and_is_not_counted_among_them(whole):
    found = judged(suite_run({whole: "failed"}, {"T.a": "passed", "T.b": "passed"}))
    assert found.verdict == "fixed"
    assert cases.summary(found.tests) == "1 of 1 failed before, all 2 pass after"


def test_tests_that_are_gone_are_counted_and_listed_before_the_fixed_ones():
    before = {"a": "xfailed", "b": "failed", "c": "passed"}
    tests = judged(suite_run(before, {"a": "passed", "b": "passed"})).tests
    assert cases.summary(tests) == "1 of 3 failed before (1 xfailed), all 2 pass after (1 gone)"
    assert [each.change for each in cases.worst_first(tests)] == ["dropped", "fixed", "changed"]


def test_a_deviation_says_whether_the_series_sets_that_variable():
    validation = Validation(name="cpu", script="x.py", ranks=2, env={"A": "1", "C": "3"})
    given = Overrides(env={"A": "2", "B": "2", "C": "3"})
    assert given.deviations(validation, given.changes(validation)) == [
        "ran with --env A=2, which the series sets otherwise",
        "ran with --env B=2, which the series does not set",
    ]


@pytest.mark.parametrize(
    ("verdicts", "result"),
    [
        ("proof:fixed guard:holds proof:skipped", "proven"),
        ("proof:skipped guard:holds", "unproven"),
        ("", "unproven"),
        ("proof:fixed guard:regressed", "failed"),
        ("proof:fixed proof:not-reproduced", "failed"),
        ("proof:skipped guard:inconclusive", "failed"),
    ],
)
def test_a_series_is_proven_only_by_a_fixed_proof_and_nothing_bad(verdicts, result):
    assert series_result([tuple(each.split(":")) for each in verdicts.split()]) == result


@pytest.mark.parametrize(
    ("codes", "winner"), [([], 0), ([0, 4], 4), ([4, 1], 1), ([1, 3, 4], 3), ([3, 2, 1], 2)]
)
def test_exit_codes_win_in_the_order_2_3_1_4(codes, winner):
    assert worst(map(Exit, codes)) == winner


def raised(rank, message, at, kind="RuntimeError", **more):
    error = RankError(type=kind, message=message, at=at, where=message, **more)
    return Rank(rank=rank, exit_code=1, seconds=at + 1, error=error)


def ended(rank, code, at=1.0):
    return Rank(rank=rank, exit_code=code, seconds=at)


LOST = "[pair.cc:553] Connection closed by peer [127.0.0.1]:1"


@pytest.mark.parametrize(
    ("ranks", "kind", "blamed"),
    [
        ([raised(0, LOST, 1), raised(1, "the bug", 2)], "exception", (1,)),
        (
            [raised(0, "wrapped", 1, chain=(f"RuntimeError: {LOST}",)), raised(1, "the bug", 2)],
            "exception",
            (1,),
        ),
        ([raised(0, "later", 2), raised(1, "the bug", 1)], "exception", (1,)),
        ([raised(0, "the bug", 2), raised(1, "the bug", 1)], "exception", (0, 1)),
        ([ended(0, -6), raised(1, "the bug", 2)], "exception", (1,)),
        ([raised(0, LOST, 0.5), ended(1, -11)], "signal", (1,)),
        ([raised(0, LOST, 0.5), ended(1, 0)], "early-exit", (0, 1)),
        ([raised(0, LOST, 0.5), ended(1, 0), raised(2, LOST, 0.5)], "early-exit", (1,)),
        ([ended(0, None), ended(1, 3)], "exit", (1,)),
        ([ended(0, 0), ended(1, None)], "hang", (1,)),
        ([raised(0, "Operation timed out!", 1), ended(1, None)], "hang", (0, 1)),
        ([ended(0, 0), raised(1, "Connection reset by peer", 1, "OSError")], "exception", (1,)),
        ([raised(0, "Timed out waiting 50ms for recv", 1), ended(1, None)], "hang", (0, 1)),
    ],
)
def test_a_peer_that_only_lost_its_connection_is_not_blamed(ranks, kind, blamed):
    cause = find_cause(ranks, "the timeout")
    assert (cause.kind, cause.ranks) == (kind, blamed)


def test_ranks_that_fail_at_one_line_all_have_their_say_whichever_was_first():
    def at_one_line(rank, at):
        error = RankError(type="ValueError", message=f"got {rank}", at=at, where="x.py:1")
        return Rank(rank=rank, exit_code=1, seconds=at, error=error)

    expected = Cause("exception", (0, 1), "ValueError: got 0\nValueError: got 1")
    for first in (1.0, 3.0):
        assert find_cause([at_one_line(0, first), at_one_line(1, 2.0)], None) == expected


@pytest.mark.parametrize(
    ("fails_with", "ends"),
    [
        (None, True),
        ("^hang", True),
        ("RuntimeError: cannot reshape", True),
        ("not installed", True),
        ("hang: (deadlock|timeout)", True),
        ("hang: timeout", False),
        (r"\bstalled", False),
        ("Timed out", False),
        ("DistTimeoutError", False),
    ],
)
def test_a_deadlock_is_left_to_run_only_if_fails_with_expects_a_limit(fails_with, ends):
    validation = Validation(name="cpu", script="x.py", ranks=2, fails_with=fails_with)
    assert ends_deadlocks(validation) is ends
