"""Races, seeds, and what must not pass from one forked side to the next."""

import json
from pathlib import Path

import pytest

from support import write

pytestmark = pytest.mark.slow

SEED = "import toy\nSEED = int(os.environ['UPSTREAMER_SEED'])"


def printed(ws, run=-1):
    """What each rank of each side printed first, as JSON, by pair."""
    record = ws.records()[run]
    folder = ws.root / ".upstreamer/evidence/toy/fix" / record["id"]
    return [
        [
            [
                json.loads((folder / rank["log"]["name"]).read_text().splitlines()[0])
                for rank in pair[side]["ranks"]
            ]
            for side in ("before", "after")
        ]
        for pair in record["pairs"]
    ]


def test_a_race_is_inconclusive_until_the_repeats_that_it_asks_for_are_run(ws):
    ws.add_validation("assert toy.FIXED or SEED % 3", prelude=SEED, ranks=1)
    first = ws.run("validate", "--seed", 0, "--repeat", 6).validation
    assert (first["verdict"], first["repeats_needed"]) == ("inconclusive", 6)
    assert "6 more repeats would settle it" in first["reason"]
    shown = ws.text("validate", "--seed", 6, "--repeat", 6)
    assert shown.code == 0
    assert "4 of 12 before, 0 of 12 after (Fisher's exact test, p = 0.047)" in shown.out
    assert "--seed 9" in shown.out
    assert "4 of 12 before, 0 of 12 after" in ws.description()


def test_sides_interleave_and_one_failure_after_is_not_fixed(ws, tmp_path):
    log = tmp_path / "order"
    body = f"""
        count = open({str(log)!r}, "a").write("ba"[toy.FIXED]) and os.path.getsize({str(log)!r})
        assert toy.FIXED and count != 4
    """
    validation = ws.validate(body, ranks=1, repeat=5).validation
    assert log.read_text() == "ba" * 5
    assert (validation["verdict"], validation["after"]["failed"]) == ("still-failing", 1)
    assert len({pair["seed"] for pair in validation["pairs"]}) == 5


def test_a_seed_replays_its_pair_and_no_other_rank_or_pair_shares_its_randomness(ws, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED")
    body = "print(json.dumps([random.random(), torch.rand(1).item(), hash('a')]))"
    ws.add_validation(body, prelude="import json, random, torch, toy", role="guard")
    seeds = [each["seed"] for each in ws.run("validate", "--repeat", 3).validation["pairs"]]
    pairs = printed(ws)
    assert all(before == after for before, after in pairs)
    assert len({value for before, _ in pairs for rank in before for value in rank[:2]}) == 12
    assert all(before[0][2] != before[1][2] for before, _ in pairs)
    ws.run("validate", "--seed", seeds[1])
    assert printed(ws) == [pairs[1]]


def test_no_code_cache_or_file_of_one_run_reaches_the_next(ws):
    body = """
        cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
        print(json.dumps([hasattr(torch, "mark"), os.path.exists(cache), os.path.exists("README")]))
        torch.mark = os.makedirs(cache), os.remove("README")
        torch.set_num_threads(2)
        assert torch.ones(2000, 2000).sum() > 0 and toy.FIXED
    """
    outcome = ws.validate(body, prelude="import json, torch, toy", ranks=1, repeat=2)
    assert outcome.validation["verdict"] == "fixed"
    assert [after for _, after in printed(ws)] == [[[False, False, True]]] * 2


def test_a_forked_rank_ends_as_an_interpreter_does(ws, tmp_path):
    body = f"""
        file = open({str(tmp_path / "unclosed")!r}, "w")
        file.write("flushed")
        atexit.register(print, "at exit")
        threading.Timer(0.2, print, ["from a thread"]).start()
    """
    outcome = ws.validate(body, prelude="import atexit, threading, toy", ranks=1, role="guard")
    assert Path(outcome.validation["after"]["logs"][0]).read_text() == "from a thread\nat exit\n"
    assert (tmp_path / "unclosed").read_text() == "flushed"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (
            "os.environ['OMP_NUM_THREADS'] = '3'\nassert 'torch' not in sys.modules",
            "sets OMP_NUM_THREADS",
        ),
        ("import queue; assert queue.MINE", "module queue was loaded"),
    ],
)
def test_ranks_are_not_forked_where_that_would_change_what_they_do(ws, body, why):
    if "queue" in body:
        write(ws.root, {"validation/toy/queue.py": "MINE = True\n"})
    validation = ws.validate(body, ranks=1, role="guard").validation
    assert (validation["verdict"], validation["launchers"]) == ("holds", ["torchrun"])
    assert why in validation["notes"][0]
