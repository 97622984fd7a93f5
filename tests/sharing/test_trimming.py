"""A tracked record is small, and has the verdict of the whole one in any pool."""

import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from support.recorded import RUNS, record, with_runs
from upstreamer.evidence import packing
from upstreamer.evidence.run import Case, Cause, Hashed, Pair, Rank, Run, Side
from upstreamer.evidence.store import encoded
from upstreamer.evidence.verdicts import judge
from upstreamer.harness.shared.activity import RankError
from upstreamer.harness.shared.digests import source_digest
from upstreamer.sharing import trimming
from upstreamer.workspace.settings import Figure, Validation

RUN = replace(msgspec.convert(record(), Run), rules=2, cleaned=True)
LONG = "a long line of the message\n" * 200
MESSAGES = [
    "AssertionError: the bug",
    f"AssertionError: {LONG}the bug\n{LONG}",
    f"AssertionError: {LONG}something else",
    f"{'very.' * 80}LongError: the bug",
    f"{'very.' * 80}OtherError: the bug",
    f"no type\n{LONG}",
]


def side(message, tree, ranks=2, **fields):
    if message is None:
        passed = tuple(Rank(rank=rank, exit_code=0) for rank in range(ranks))
        return Side(status="passed", tree=tree, ranks=passed, **fields)
    error = RankError(type="AssertionError", message=message.partition(": ")[2], at=0.5)
    failed = tuple(Rank(rank=rank, exit_code=1, error=error) for rank in range(ranks))
    cause = Cause("exception", (0,), message)
    return Side(status="failed", cause=cause, tree=tree, ranks=failed, **fields)


def as_tracked(run, validation):
    small = trimming.trimmed(trimming.with_thin_figures(run, validation), validation, {})
    assert packing.unpack(msgspec.json.decode(msgspec.json.encode(packing.pack(small)))) == small
    return small


def told(judgement):
    """All that a verdict says, but for the text of errors."""
    shown = [
        (t.failed, t.total, t.seed, t.side.status) for t in (judgement.before, judgement.after)
    ]
    tests = [(test.name, test.change) for test in judgement.tests]
    return judgement.verdict, judgement.counts, shown, tests, judgement.figures


@st.composite
def sides(draw, tree, endings):
    message = draw(st.sampled_from(endings))
    outcome = draw(st.sampled_from(["passed", "passed", "passed", "skipped"]))
    cause = message and Cause("exception", (0,), message)
    tests = (Case("t.py::a", "failed" if cause else "passed", cause), Case("t.py::b", outcome))
    values = ["1.5"] * 700
    values[draw(st.integers(0, 699))] = draw(st.sampled_from(["1.5"] * 4 + ["1.51", "9", "nan"]))
    return side(message, tree, tests=tests, figures={"loss": {0: ("1.5",) * 700, 1: (*values,)}})


BEFORE, AFTER = sides("old", [*MESSAGES, None]), sides("new", [None] * 8 + MESSAGES[:1])
PAIRS = st.builds(Pair, BEFORE, AFTER, st.integers(0, 99), st.none() | BEFORE)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.lists(PAIRS, min_size=1, max_size=3), min_size=1, max_size=2),
    st.sampled_from([None, "the bug"]),
    st.sampled_from(["each", "mean"]),
)
def test_trimming_changes_no_verdict(pools, fails_with, take):
    figure = Figure(name="loss", atol=0.1, take=take)
    validation = Validation(
        name="cpu", script="a.py", ranks=2, fails_with=fails_with, figure=(figure,)
    )
    runs = [replace(RUN, pairs=tuple(pairs)) for pairs in pools]
    small = [as_tracked(run, validation) for run in runs]
    assert told(judge(validation, small)) == told(judge(validation, runs))


@pytest.mark.parametrize("control", MESSAGES)
@pytest.mark.parametrize("fails_with", [None, "the bug"])
def test_a_control_that_is_cut_still_fails_as_it_did(control, fails_with):
    validation = Validation(name="cpu", script="a.py", ranks=2, fails_with=fails_with)
    for before in MESSAGES:
        first = Pair(side(before, "old"), side(None, "new"), 1, side(control, "old"))
        run = replace(RUN, pairs=(first, replace(first, control=side(before, "old"))))
        assert told(judge(validation, [as_tracked(run, validation)])) == told(
            judge(validation, [run])
        )


def test_eight_ranks_with_repeats_many_tests_figures_and_huge_logs_take_tens_of_kb(tmp_path):
    workspace, chance = with_runs(tmp_path / "work"), random.Random(0)
    folder = workspace.root / RUNS / "large"
    names = [f"tests/unit/test_model.py::TestSharding::test_case_{n}[bf16-8]" for n in range(500)]
    losses = {
        "loss": {rank: tuple(f"{chance.random():.5f}" for _ in range(2000)) for rank in range(8)}
    }

    def large(name, fails):
        causes = {
            n: Cause("exception", (0,), f"AssertionError: the bug {chance.random()}\n{LONG}")
            for n in names[: 20 * fails]
        }
        tests = tuple(Case(n, "failed" if n in causes else "passed", causes.get(n)) for n in names)
        made = side(
            causes[names[0]].message if fails else None, name[0], 8, tests=tests, figures=losses
        )
        ranks = []
        for rank in made.ranks:
            text = f"first of {name}, {rank.rank}\n{LONG * 10}last of {name}, {rank.rank}\n"
            (path := folder / name / f"{rank.rank}.log").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            ranks.append(
                replace(rank, log=Hashed(f"{name}/{path.name}", source_digest(text.encode())))
            )
        return replace(made, ranks=tuple(ranks))

    pairs = tuple(
        Pair(large(f"before-{n}", True), large(f"after-{n}", False), n) for n in range(10)
    )
    with workspace.toml.open("a") as file:
        file.write(TABLE)
    recorded = {**RUN.inputs.settings, "ranks": 8, "figure": [Figure(name="loss")]}
    inputs = replace(RUN.inputs, settings=recorded)
    run = replace(RUN, id="large", validation="large", inputs=inputs, pairs=pairs)
    (folder / "run.json").write_bytes(encoded(run))
    whole = workspace.ok("status").row["validations"][-1]
    text = workspace.description()
    (file,) = workspace.series.glob("evidence/large.*")
    assert file.stat().st_size < 60_000
    small = workspace.ok("status").row["validations"][-1]
    keys = ("verdict", "reason", "tests", "figures", "pairs", "stale")
    assert [small[key] for key in keys] == [whole[key] for key in keys]
    assert (small["verdict"], small["stale"]) == ("fixed", False)
    assert "first of before-9, 0" in text
    assert "last of before-9, 0" in text


TABLE = """
[[validation]]
name = "large"
script = "validation/toy/cpu.py"
setup = ["setup/0001-get-ready.patch"]
ranks = 8
timeout = 100
stall = 30
fails_with = "the bug"
figure = [{name = "loss"}]
"""
