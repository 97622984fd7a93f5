"""Numbers from the logs, and what is demanded of them."""

import re

import pytest

from upstreamer.evidence.figures import measure
from upstreamer.evidence.run import Pair, Side
from upstreamer.workspace.settings import Figure

TRAIN = """
    for step in range(3):
        loss, norm = 8 - step, 1 + step * toy.FIXED / 1000
        print(f"\\x1b[32mloss: {loss:.4f}\\x1b[0m grad_norm={norm} tps: 1,{200 + toy.FIXED}")
"""


def test_figures_are_compared_and_shown(ws):
    figures = [
        {"name": "loss"},
        {"name": "grad_norm", "rtol": 0.01},
        {"name": "tokens per second", "pattern": r"tps: (\S+)", "expect": "at-least"},
    ]
    validation = ws.validate(TRAIN, role="guard", figure=figures).validation
    assert validation["verdict"] == "holds"
    assert [each["status"] for each in validation["figures"]] == ["met"] * 3
    description = ws.description()
    assert "| `loss` | `6.0000` | `6.0000` | equal | met: `6 values, identical as" in description
    assert "| `1.0` | `1.002` | equal, within 1% | met: `6 values, at most 0.002" in description


@pytest.mark.slow
def test_a_figure_that_captures_a_path_does_not_publish_it(ws):
    figure = [{"name": "saved", "pattern": r"saved: (\S+)"}]
    ws.validate("print('saved: /data/team/step-1')", ranks=1, role="guard", figure=figure)
    assert "| `saved` | `.../step-1` |" in ws.description()


@pytest.mark.slow
def test_a_figure_that_moves_is_a_regression_and_a_missing_one_proves_nothing(ws):
    ws.add_validation(TRAIN, name="moved", role="guard", figure=[{"name": "grad_norm"}])
    ws.add_validation(TRAIN, name="missing", role="guard", figure=[{"name": "memory"}])
    moved, missing = ws.run("validate").row["validations"]
    assert moved["verdict"] == "regressed"
    assert "1.0 before and 1.001 after, at value 2 on rank 0" in moved["reason"]
    assert (missing["verdict"], missing["figures"][0]["status"]) == ("inconclusive", "unknown")


def pair(before, after, status="passed"):
    old, new = ({"x": {0: tuple(each.split())} if each else {}} for each in (before, after))
    return Pair(Side(status=status, figures=old), Side(status="passed", figures=new))


@pytest.mark.parametrize(
    ("keys", "pairs", "status"),
    [
        ({}, [pair("1 2", "1.0 2.00")], "met"),
        ({}, [pair("1 2", "1")], "broken"),
        ({}, [pair("1", "1 2", "failed")], "met"),
        ({}, [pair("1", "nan")], "broken"),
        ({}, [pair("nan", "nan")], "unknown"),
        ({}, [pair("inf", "inf")], "unknown"),
        ({}, [pair("1", "")], "unknown"),
        ({}, [pair(str(2**63), str(2**63 + 1))], "broken"),
        ({}, [pair("1 2", "2 1")], "broken"),
        ({}, [pair("1", "2"), pair("1", "1")], "broken"),
        ({"atol": 0.1}, [pair("1", "1.1")], "met"),
        ({"atol": 0.1}, [pair("1", "1.11")], "broken"),
        ({"expect": "at-most"}, [pair("5", "1")], "met"),
        ({"expect": "at-most", "rtol": 0.1}, [pair("5", "5.6")], "broken"),
        ({"expect": "at-least"}, [pair("1,200", "900")], "broken"),
        ({"expect": "any"}, [pair("", "1")], "shown"),
        ({"take": "last"}, [pair("9 2", "1 5 2")], "met"),
        ({"take": "last"}, [pair("1", "1 2", "failed")], "unknown"),
        ({"take": "median"}, [pair("0 2 9", "2 2 1")], "met"),
        ({"take": "max"}, [pair("1 2", "2 nan")], "broken"),
        ({"rank": 1}, [pair("1", "1")], "unknown"),
    ],
)
def test_a_demand_is_met_only_by_finite_values_on_both_sides(keys, pairs, status):
    assert measure(Figure(name="x", **keys), pairs).status == status


def test_ranks_that_share_a_log_and_print_in_another_order_are_no_regression():
    figure = Figure(name="x")
    assert measure(figure, [pair("1 2", "2 1")], one_log=True).status == "unknown"
    assert measure(figure, [pair("1 2", "3 1")], one_log=True).status == "broken"


def test_a_small_tolerance_is_not_shown_as_none():
    assert measure(Figure(name="x", rtol=1e-7), [pair("1", "1")]).demand == "equal, within 1e-05%"


def test_the_default_pattern_takes_the_whole_number_of_that_name_alone():
    text = "val_loss: 1 loss: 2.5e-3, {'loss': -4} loss=NaN loss: 1,024.5GiB loss: .5 loss: info"
    found = re.findall(Figure(name="loss").regex, text)
    assert found == ["2.5e-3", "-4", "NaN", "1,024.5", ".5"]
