"""`guard` writes the table and the script. `make examples` runs them on the real trainer."""

import tomllib

import pytest

from support import PROJECT, snapshot, write

SCRIPT = "validation/torchtitan/real_trainer.py"
NAME = "torchtitan/fix"


@pytest.fixture
def titan(empty, upstream):
    empty.ok("add", "torchtitan", "--git", upstream.path)
    empty.ok("new", NAME, "--pin", "main")
    return empty


def tables(workspace):
    return {table["name"]: table for table in workspace.settings(NAME)["validation"]}


def test_it_adds_the_script_and_a_guard_that_compares_the_loss(titan):
    path = titan.root / "patches" / NAME / "series.toml"
    before = path.read_text()
    row = titan.ok("guard", NAME, "qwen3", 'some.key="a\\b"', "--ranks", 4).row
    assert (row["validation"], row["script"], row["notes"]) == ("trainer", SCRIPT, [])
    assert path.read_text().startswith(before)
    assert (titan.root / SCRIPT).read_bytes() == (PROJECT / SCRIPT).read_bytes()
    table = tables(titan)["trainer"]
    assert (table["role"], table["ranks"]) == ("guard", 4)
    assert table["args"] == ["qwen3", 'some.key="a\\b"']
    assert table["figure"] == [{"name": "exact_loss"}, {"name": "exact_grad_norm"}]


def test_a_gpu_guard_discloses_only_the_stand_ins_that_apply_there(titan):
    titan.ok("guard", NAME)
    titan.ok("guard", NAME, "--device", "cuda")
    cpu, cuda = tables(titan)["trainer"], tables(titan)["trainer-cuda"]
    assert cuda["device"] == "cuda"
    anywhere = [line for line in cpu["stand_ins"] if not line.startswith("On CPU")]
    assert cuda["stand_ins"] == anywhere != cpu["stand_ins"]


def test_the_shipped_series_discloses_what_the_command_would(titan):
    shipped = tomllib.loads((PROJECT / "patches/torchtitan/ep-split-sync/series.toml").read_text())
    guards = [table for table in shipped["validation"] if table.get("script") == SCRIPT]
    assert len(guards) == 2
    for table in guards:
        titan.ok("guard", NAME, "--name", table["name"], "--device", table.get("device", "cpu"))
        assert tables(titan)[table["name"]]["stand_ins"] == table["stand_ins"]


@pytest.mark.parametrize(
    ("keys", "own"),
    [
        ({"requirements": [".[dev]"]}, None),
        ({"requirements": ["."], "dependencies": False}, ["."]),
        ({"requirements": ["numpy"]}, ["."]),
    ],
)
def test_it_shares_the_series_environment_if_that_has_the_trainers_packages(titan, keys, own):
    titan.set(NAME, **keys)
    titan.ok("guard", NAME)
    assert tables(titan)["trainer"].get("requirements") == own


def test_an_edited_script_is_kept(titan):
    write(titan.root, {SCRIPT: "print('mine')\n"})
    (note,) = titan.ok("guard", NAME).row["notes"]
    assert "was kept" in note
    assert (titan.root / SCRIPT).read_text() == "print('mine')\n"


@pytest.mark.parametrize(
    ("name", "said"), [("trainer", "already has a validation"), ("a/b", "would not be valid")]
)
def test_a_name_that_is_taken_or_bad_changes_nothing(titan, name, said):
    titan.ok("guard", NAME)
    before = snapshot(titan.root / "patches")
    assert said in titan.fails(2, "guard", NAME, "--name", name)
    assert snapshot(titan.root / "patches") == before


def test_another_upstream_has_no_shipped_guard(started):
    assert "only for torchtitan" in started.fails(2, "guard", "toy/fix")
    assert not (started.root / SCRIPT).exists()
