"""After an edit of the patches alone, the before side of an earlier run is not run again."""

from pathlib import Path

import pytest

from support import PROOF, recorded, replace, write


class Loop:
    """Edits the patch and validates. The world is a file that no record knows of."""

    def __init__(self, ws, folder):
        self.ws, self._sides, self._world = ws, folder / "sides", folder / "world"
        (self._patch,) = ws.series.glob("*.patch")
        self._original = self._patch.read_text()
        self._world.write_text("")

    def add(self, body=PROOF, **keys):
        start = f"open({str(self._sides)!r}, 'a').write('A' if toy.FIXED else 'B')\n"
        start += f"WORLD = open({str(self._world)!r}).read()\n"
        self.ws.add_validation(start + body, ranks=1, **keys)

    def __call__(self, divisor, *options, world=""):
        """The verdict, and the sides that ran: B without the patches, and A with them."""
        self._patch.write_text(self._original.replace("total / size", f"total / {divisor}"))
        self._world.write_text(world)
        self._sides.write_text("")
        self.validation = self.ws.run("validate", *options).validation
        return self.validation["verdict"], self._sides.read_text()


@pytest.fixture
def loop(ws, tmp_path):
    return Loop(ws, tmp_path)


@pytest.mark.slow
def test_a_proof_runs_only_its_after_side_and_the_control(ws, loop):
    loop.add("assert toy.mean(6, 2) == 3, 'the bug'", fails_with="the bug")
    assert loop("5") == ("still-failing", "BA")
    assert loop("4") == ("still-failing", "A")
    assert loop("size") == ("fixed", "AB")
    first, second, third = ws.records()
    assert second["before_from"] == third["before_from"] == first["id"]
    assert third["pairs"][0]["seed"] == first["pairs"][0]["seed"]
    said = f"the before side was reused from the run {first['id']}"
    assert said in loop.validation["notes"][0]

    ws.ok("clean", "--run", first["id"], "--run", second["id"])
    assert "the bug" in Path(loop.validation["before"]["logs"][0]).read_text()
    assert said in ws.description()
    assert loop("size") == ("fixed", "BAB")  # the same patches ask for more evidence
    assert loop.validation["before"]["total"] == 2


@pytest.mark.slow
def test_a_failure_that_the_control_does_not_repeat_is_no_fix(ws, loop):
    loop.add("if not toy.FIXED and WORLD: raise OSError()")
    assert loop("5", world="outage") == ("fixed", "BAB")
    assert loop("4") == ("not-reproduced", "AB")
    assert ws.records()[-1]["before_from"] is None
    assert loop("3", world="outage") == ("fixed", "BAB")  # it has varied, so it is not reused


@pytest.mark.slow
def test_another_failure_after_the_after_side_is_not_confirmed_by_the_earlier_one(loop):
    loop.add("if not toy.FIXED: raise OSError() if WORLD else ValueError()")
    assert loop("5") == ("fixed", "BAB")
    assert loop("4", world="outage") == ("inconclusive", "AB")


@pytest.mark.slow
def test_a_guard_blames_the_patches_only_beside_a_new_before_side(loop):
    loop.add("print('loss:', len(WORLD) + 1)", role="guard", figure=[{"name": "loss"}])
    assert loop("5") == ("holds", "BA")
    assert loop("4") == ("holds", "A")
    assert loop("3", world="other data") == ("holds", "AB")
    assert loop.validation["figures"][0]["before"] == "11"


@pytest.mark.slow
def test_any_other_change_runs_the_before_side(ws, loop, monkeypatch):
    write(ws.root, {"validation/toy/helper.py": ""})
    loop.add("import helper", role="guard")
    assert loop("1") == ("holds", "BA")
    write(ws.root, {"validation/toy/helper.py": "EDITED = True"})
    assert loop("2") == ("holds", "BA")
    monkeypatch.setenv("ANY_SETTING", "1")
    assert loop("3") == ("holds", "BA")
    assert loop("4", "--repeat", 1) == ("holds", "BA")
    Path(loop.validation["before"]["logs"][0]).unlink()
    assert loop("5") == ("holds", "BA")
    assert loop("6") == ("holds", "A")
    assert "validation/toy/helper.py" in ws.records()[-1]["inputs"]["files"]


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ("print('seconds: 1')", {"figure": [{"name": "seconds", "expect": "at-most"}]}),
        ("open(__file__ + '.out', 'w').close()", {}),
    ],
)
@pytest.mark.slow
def test_a_side_that_measures_or_writes_to_the_workspace_is_not_reused(loop, body, keys):
    loop.add(body, role="guard", **keys)
    assert [loop("1"), loop("2")] == [("holds", "BA")] * 2


@pytest.mark.slow
def test_a_name_that_the_patches_now_add_is_seen_to_be_new(ws, loop):
    loop.add("toy.SIZE")
    assert loop("1") == ("still-failing", "BA")
    replace(next(ws.series.glob("*.patch")), "FIXED = True", "FIXED = True\n+SIZE = 1")
    replace(next(ws.series.glob("*.patch")), "+1,5 @@", "+1,6 @@")
    validation = ws.run("validate").validation
    assert (validation["verdict"], ws.records()[-1]["before_from"]) == ("holds", None)


@pytest.mark.slow
def test_a_side_that_cannot_be_forked_brings_back_the_whole_pair(ws, loop):
    loop.add("if WORLD and toy.FIXED: os.environ['OMP_NUM_THREADS'] = '3'; import torch\n" + PROOF)
    assert loop("1") == ("fixed", "BAB")
    assert loop("2", world="sets a variable") == ("fixed", "ABAB")
    assert ws.records()[-1]["before_from"] is None


def test_a_reused_side_counts_once_in_a_pool(tmp_path):
    ws = recorded.with_runs(tmp_path / "ws")
    for number in range(3):
        recorded.add_run(ws, f"20270101T00000{number}Z-00000000", before_from=recorded.REAL)
    proof = ws.run("status", "toy/fix").row["validations"][0]
    assert (proof["before"]["total"], proof["after"]["total"]) == (1, 4)
