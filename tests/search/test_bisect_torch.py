"""The version of torch that began or ended a failure."""

import pytest

from support.torches import add_proof, add_torch

CODE = {"F": "BUG = True", "P": "BUG = False", "X": ""}


def releases(ws, index, letters):
    add_proof(ws, "assert not torch.BUG, 'the bug'", fails_with="AssertionError: the bug")
    for minor, letter in enumerate(letters):
        add_torch(index, f"0.{minor}", CODE[letter])


@pytest.mark.slow
def test_it_finds_the_nightly_that_began_it_and_names_what_it_skipped(ws, index):
    releases(ws, index, "P")
    add_torch(index, "0.1.dev1", CODE["F"])
    add_torch(index, "0.1.dev2", CODE["F"], requires=["not-on-the-index"])
    shown = ws.text("bisect", "toy/fix", "--torch", "0.0..nightly")
    assert shown.code == 0
    assert "cpu begins to fail in torch 0.1.dev1\n" in shown.out
    assert "note: skipped, since it cannot run there: torch 0.1.dev2" in shown.out
    assert "not-on-the-index" in shown.out
    assert ws.records() == []


@pytest.mark.slow
def test_a_release_that_fails_in_another_way_leaves_the_answer_open(ws, index):
    releases(ws, index, "FXP")
    add_torch(index, "0.1rc1", CODE["P"])
    outcome = ws.run("bisect", "toy/fix", "--torch", "0.0..0.2")
    row = outcome.row
    assert (outcome.code, row["searched"], row["fixed_in"]) == (1, "torch", None)
    assert (row["fixed_among"], row["began_among"]) == (["0.1", "0.2"], [])
    assert [(step["state"], step["outcome"]) for step in row["steps"]] == [
        ("0.0", "fails"),
        ("0.2", "passes"),
        ("0.1", "cannot-run"),
    ]
    assert "only torch 0.0" in ws.fails(1, "bisect", "toy/fix", "--torch", "0.0..0.1")

    script = ws.root / "validation/proof.py"
    script.write_text(script.read_text().replace("not torch.BUG", "True"))
    outcome = ws.run("bisect", "toy/fix", "--torch", "0.0..0.2")
    assert (outcome.code, outcome.row["fixed_among"], outcome.row["began_among"]) == (1, [], [])
    assert "it passes with both torch 0.0 and 0.2" in outcome.row["notes"][0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--torch 2.9", "write two versions"),
        ("--torch nightly..2.9", "write two versions"),
        ("--torch 2.9..2.9.0", "no later than"),
        ("--torch 2.9+cpu..2.10", "leave out the build"),
        ("--torch 2.9..2.10 --to main", "or else --torch"),
        ("--torch 2.9..2.10 --as-is", "--as-is"),
        ("--torch 2.9..2.10 --with torch==nightly", "--with torch"),
    ],
)
def test_a_bad_range_is_refused(empty, options, cause):
    assert cause in empty.fails(2, "bisect", "toy/fix", *options.split())


def test_without_the_device_nothing_is_installed(ws):
    ws.add_validation(device="cuda")
    assert "needs 2 CUDA devices" in ws.fails(4, "bisect", "toy/fix", "--torch", "0.1..0.2")
