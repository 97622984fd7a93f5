"""`breakpoint()` under `try`, through a real terminal."""

import time

import psutil
import pytest

from support import wait_for, write
from support.editloop import Terminal, run_in

pytestmark = pytest.mark.slow
IMPATIENT = """
import datetime, toy, torch, torch.distributed as dist
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=1))
"""
STARTS_RANKS = """\
import toy, torch, torch.distributed as dist

def work(index, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=index, world_size=2)
    mine = torch.tensor(10 + index)
    breakpoint()
    dist.all_reduce(mine)
    assert mine == 21

def test_sum(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path / "store",), nprocs=2)
"""
FORKSERVER = """\
import multiprocessing, toy

def work(rank):
    breakpoint()
    print("ended", rank)

if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    ranks = [context.Process(target=work, args=(rank,)) for rank in range(2)]
    [process.start() for process in ranks]
    [process.join() for process in ranks]
"""


def test_no_limit_ends_a_run_whose_rank_sits_in_the_debugger(ws):
    body = """
        total = torch.tensor(1)
        if RANK == 1:
            breakpoint()
        dist.all_reduce(total, group=group)
        assert total == 42
    """
    ws.add_validation(body, prelude=IMPATIENT, stall=5)
    with Terminal(ws.root, "try") as terminal:
        terminal.expect("[rank 1] (Pdb) ")
        time.sleep(6)  # past the stall, the group's timeout, and any look for a deadlock
        terminal.type("total += 40\n")
        terminal.expect("(Pdb) ")
        terminal.type("next\n")  # over a collective, which rank 0 is waiting in
        terminal.expect("(Pdb) ")
        terminal.type("p total\n")
        terminal.expect("tensor(42)")
        terminal.type("continue\n")
        assert terminal.finish() == 0, terminal.screen


def test_the_chosen_rank_of_a_test_that_starts_its_own_stops(ws):
    write(ws.root, {"validation/test_ranks.py": STARTS_RANKS})
    ws.add_table(pytest=["validation/test_ranks.py"], once=True)
    with Terminal(ws.root, "try", "--rank", 1) as terminal:
        terminal.expect("[rank 1] (Pdb) ")
        terminal.type("p mine\n")
        terminal.expect("tensor(11)")
        terminal.type("continue\n")
        assert terminal.finish() == 0, terminal.screen
    assert "[rank 0] (Pdb)" not in terminal.screen


def test_a_rank_that_has_joined_no_group_is_known_by_its_argument(ws):
    write(ws.root, {"validation/starts.py": FORKSERVER})
    ws.add_table(script="validation/starts.py", once=True)
    outcome = run_in(ws.root, "try", "--rank", 1, typed="p 100 + rank\ncontinue\n")
    assert (outcome.code, outcome.out.count("(Pdb)")) == (0, 2), outcome.out
    assert "[rank 1] (Pdb) p 100 + rank\n101\n" in outcome.out


def test_pdb_after_a_failure_opens_on_the_rank_that_failed(ws):
    test = "import os, toy\ndef test_rank():\n    rank = os.environ['RANK']\n    assert rank == '0'"
    write(ws.root, {"validation/test_rank.py": test})
    ws.add_table(pytest=["validation/test_rank.py"])
    outcome = run_in(ws.root, "--json", "try", "--", "--pdb", typed="p 'in ' + rank\ncontinue\n")
    assert "[rank 1] 'in 1'" in outcome.err
    assert (outcome.code, outcome.row["cause"]["ranks"]) == (1, [1])


def test_quitting_the_debugger_runs_no_further_test(ws):
    tests = "import toy\ndef test_one(): breakpoint(); pass\ndef test_two(): print('two ran')"
    write(ws.root, {"validation/test_two.py": tests})
    ws.add_table(pytest=["validation/test_two.py"], ranks=1)
    outcome = run_in(ws.root, "try", typed="quit\n")
    assert (outcome.code, "(Pdb) quit" in outcome.out, "two ran" in outcome.out) == (1, True, False)


def test_the_debugger_is_seen_past_a_commands_redirection(ws):
    write(ws.root, {"validation/stops.py": "import toy\nbreakpoint()\npass"})
    ws.add_table(command=["sh", "-c", 'python "$0" > log', "validation/stops.py"], once=True)
    outcome = run_in(ws.root, "try", typed="p 6 * 7\ncontinue\n")
    assert (outcome.code, "-> pass\n(Pdb) p 6 * 7\n42\n" in outcome.out) == (0, True)


def test_ctrl_c_at_the_prompt_leaves_no_process(ws):
    ws.add_validation("breakpoint()\npass")
    with Terminal(ws.root, "try", "--rank", 0) as terminal:
        terminal.expect("[rank 0] (Pdb) ")
        family = terminal.family()
        # Python's readline misses a signal that comes between its prompt and its wait for a key.
        wait_for(lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_SLEEPING)
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert len(family) >= 4
    assert [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


def test_a_forgotten_breakpoint_fails_validate_and_does_not_hang_it(ws):
    ws.add_validation("breakpoint()\nassert toy.FIXED")
    with Terminal(ws.root, "validate") as terminal:
        assert terminal.finish() == 1
    assert "BdbQuit" in terminal.screen
