"""What the report draws: collectives, figures and diffs."""

import re

import msgspec
import pytest

from support.recorded import record
from upstreamer.describe import templates
from upstreamer.evidence.run import Cause, Hardware, Inputs, Pair, Position, Rank, Run, Side
from upstreamer.evidence.verdicts import judge
from upstreamer.harness.shared.activity import Activity, Operation, channel
from upstreamer.report import collectives, pages, plots, scrub
from upstreamer.workspace.settings import Figure, Validation


def lanes(activities, blamed):
    ranks = [
        Rank(rank=rank, exit_code=None, seconds=1, activity=each)
        for rank, each in enumerate(activities)
    ]
    table = [
        Position(rank=each.rank, part="at fault" if each.rank == blamed else "waiting", state="")
        for each in ranks
    ]
    side = Side(status="failed", ranks=ranks, cause=Cause("hang", (blamed,), "", table=table))
    return {
        lane.ranks: [cell.state for cell in lane.cells] for lane in collectives.picture(side).lanes
    }


def reduced(finished, issued, size):
    made = [Operation("0", "all_reduce", n, n, done=n <= finished) for n in range(1, issued + 1)]
    return Activity(groups={"0": tuple(range(size))}, issued={"0": issued}, operations=tuple(made))


def test_ranks_that_did_the_same_share_a_lane_and_a_silent_one_is_accused_of_nothing():
    activities = [reduced(50, 51, 64)] * 64
    activities[9], activities[63] = reduced(50, 50, 64), Activity(answered=False)
    assert lanes(activities, 9) == {
        "ranks 0-8, 10-62": [*["done"] * 4, "unfinished"],
        "rank 9": [*["done"] * 4, "absent"],
        "rank 63": ["blank"] * 5,
    }


def test_a_message_shares_a_row_with_its_other_end_and_leaves_other_ranks_out():
    groups = {"0": (0, 1, 2)}
    sent = Operation("0", "send", 1, 1, done=True, peer=1)
    taken = [Operation("0", "recv", n, n, done=n == 1, peer=0) for n in (1, 2)]
    activities = [
        Activity(groups=groups, posted={channel("0", "send", 1, 0): 1}, operations=(sent,)),
        Activity(groups=groups, posted={channel("0", "recv", 0, 0): 2}, operations=tuple(taken)),
        Activity(groups=groups),
    ]
    assert lanes(activities, 0) == {
        "rank 0": ["done", "absent"],
        "rank 1": ["done", "unfinished"],
        "rank 2": ["blank", "blank"],
    }


def test_a_lane_is_wide_enough_for_its_ranks_and_for_shapes_that_differ_at_the_end(tmp_path):
    def drawn(ranks, shape):
        lane = collectives.Lane(ranks, "waiting", (collectives.Cell("done", "send", shape),))
        macros = templates.environment(tmp_path, True).get_template("report-pictures.html.j2")
        return macros.module.collectives(collectives.Picture((("0", 1),), (lane,), ""))

    assert "…" not in drawn("ranks 0, 1, 2", "") + drawn("rank 0", "BFloat16[8, 2048, 4096]")


def plotted(*pairs, **demand):
    """Each pair is the values that rank 0 printed before, and those after; or those by rank."""

    def side(values):
        by_rank = values if isinstance(values, dict) else {0: values}
        printed = {rank: tuple(map(str, each)) for rank, each in by_rank.items()}
        return Side(status="passed", figures={"loss": printed})

    figure, sides = Figure(name="loss", **demand), (map(side, pair) for pair in pairs)
    named = dict.fromkeys(["id", "series", "validation", "started", "finished"], "")
    named["inputs"] = msgspec.convert(record()["inputs"], Inputs)
    hardware = Hardware(system="", cpu="", cores=1)
    run = Run(format=1, hardware=hardware, pairs=[Pair(*each) for each in sides], **named)
    judgement = judge(Validation(name="cpu", ranks=1, script="a.py", figure=(figure,)), [run])
    return plots.plot(judgement, figure, judgement.figures[0])


def test_the_pair_that_broke_a_demand_is_drawn_with_its_one_spike():
    flat = [1] * 50_000
    plot = plotted((flat, [*flat[:12_345], 9, *flat[12_346:]]), (flat, flat))
    before, after = (re.findall(r"(\d+) (\d+)", each.line) for each in plot.traces)
    assert plot.ticks == ("9", "5", "1")
    assert {y for _, y in before} == {"400"}
    assert [point for point in after if point[1] != "400"] == [("247", "0")]
    assert len(after) < 300


def test_the_rank_that_broke_a_demand_is_drawn_among_many_that_differ_a_little():
    before = {rank: [rank, 1] for rank in range(8)}
    after = {rank: [rank, 90 if rank == 6 else 1.01] for rank in range(8)}
    plot = plotted((before, after), atol=0.1)
    assert (plot.ranks, plot.ticks[0]) == ("ranks 0, 1, 2, 6", "90")


@pytest.mark.parametrize(
    ("values", "drawn"),
    [
        ([5], ("", "M500 200h0", "")),
        ([1, 2, "nan", 1, "inf"], ("M0 400 250 0", "M750 400h0", "M500 0v400M1000 0v400")),
        ([-1e308, 1e308], ("M0 400 1000 0", "", "")),
    ],
)
def test_any_values_can_be_drawn(values, drawn):
    trace = plotted((values, values)).traces[1]
    assert (trace.line, trace.dots, trace.gaps) == drawn


def test_close_values_get_ticks_that_differ_and_no_finite_value_gets_no_plot():
    assert plotted(([1.000001], [1.000003])).ticks == ("1.000003", "1.000002", "1.000001")
    assert plotted((["nan"], ["nan"])) is None


def test_a_changed_line_that_looks_like_a_header_is_shown_as_a_change():
    diff = "diff --git a/q.sql b/q.sql\n--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+++ new\n"
    assert pages.marked(diff) == [
        ("file", "q.sql"),
        ("hunk", "@@ -1 +1 @@"),
        ("del", "--- old"),
        ("add", "+++ new"),
    ]


def test_hidden_characters_are_spelled_out_and_no_cut_leaves_half_a_path():
    assert scrub.visible("a\u202eb\r\udcff\té\n") == "a\\u202eb\\r\\udcff\té\n"
    for limit in range(20, 80):
        kept = scrub.excerpt("/home/someone/file.py " * 10, limit).replace(scrub.CUT, "")
        assert set(kept.split()) <= {"/home/someone/file.py"}
