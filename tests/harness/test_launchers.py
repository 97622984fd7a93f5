"""The contract: forked ranks and torchrun's give the same verdicts and the same causes,
on one machine and across two nodes."""

import pytest

from support import GLOO, blamed, write
from support.cluster import add_profile
from support.faults import misjudged, run_faults

LAUNCHERS = ("fork", "torchrun")
ACROSS = pytest.param("two nodes", marks=pytest.mark.slurm)
slow = pytest.mark.parametrize(
    "on", [pytest.param("here", marks=pytest.mark.slow), ACROSS], indirect=True
)


@pytest.fixture
def on(request, ws):
    """Gives the options that run a validation there, with so many ranks on each node."""

    def options(ranks_per_node):
        if request.param == "here":
            return ()
        request.getfixturevalue("slurm")
        add_profile(ws, ranks_per_node=ranks_per_node)
        return "--on", "two"

    return options


@slow
def test_both_launchers_blame_the_same_rank_and_only_one_forks(ws, on):
    body = """
        print(WARM)
        if RANK == 1 and not toy.FIXED:
            raise ValueError("the bug")
        dist.barrier()
        dist.destroy_process_group()
    """
    ws.add_validation(body, prelude=f"WARM = 'torch' in sys.modules\n{GLOO}")
    options = on(1)
    for launcher in LAUNCHERS:
        validation = ws.ok("validate", "--launcher", launcher, *options).validation
        assert blamed(validation["before"]) == ("exception", [1], "ValueError: the bug")
        with open(validation["after"]["logs"][0]) as log:
            assert log.read().endswith(f"{launcher == 'fork'}\n")
    assert validation["deviations"] == ["ran with --launcher torchrun, where the series has fork"]


@slow
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_each_way_of_ending_has_the_same_cause(ws, launcher, on, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED")
    names = ["segfault", "early_exit", "smaller", "skipped", "missing_send", "caught", "gil"]
    if (options := on(2)) and launcher == "torchrun":  # where each side imports torch six times
        names = ["segfault", "early_exit", "skipped"]
    assert misjudged(run_faults(ws, names, "--launcher", launcher, *options, seed=1, stall=6)) == {}


PROGRAMS = {
    "script": {"script": "validation/toy/test_it.py"},
    "pytest": {"pytest": ["validation/toy/test_it.py"]},
    "pytest once": {"pytest": ["validation/toy/test_it.py"], "once": True},
    "command": {"command": ["python", "validation/toy/test_it.py"]},
}
VERDICTS = {
    "fixed": ("toy.FIXED", "proof"),
    "regressed": ("not toy.FIXED", "proof"),
    "not-reproduced": ("True", "proof"),
    "still-failing": ("False", "proof"),
    "holds": ("True", "guard"),
    "inconclusive": ("toy.FIXED", "guard"),
}


@slow
@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_verdicts_are_the_same(ws, program, launcher, on):
    source = "import os, toy\ndef test_it(): assert eval(os.environ['CHECK'])\n"
    write(ws.root, {"validation/toy/test_it.py": source + "__name__ == '__main__' and test_it()\n"})
    names = list(VERDICTS) if program == "script" else ["fixed", "regressed"]
    for name in names:
        check, role = VERDICTS[name]
        ws.add_table(name, env={"CHECK": check}, role=role, **PROGRAMS[program])
    options = on(2 if "once" in program else 1)  # which starts its ranks itself, on one node
    verdicts = ws.run("validate", "--launcher", launcher, *options).verdicts
    assert verdicts == {name: name for name in names}


@pytest.mark.slow
def test_a_group_that_is_left_open_does_not_abort_the_exit(ws):
    """A worker of gloo releases a tensor as Python exits. On a busy machine that is by chance."""
    body = """
        import threading, weakref

        def release_slowly():
            releasing.set()
            until = time.monotonic() + 0.5
            while time.monotonic() < until:
                pass

        total, releasing = torch.ones(1), threading.Event()
        store = dist.distributed_c10d._get_default_store()
        if RANK == 0:
            weakref.finalize(total, release_slowly)
            dist.all_reduce(total, async_op=True)
            del total
            store.set("the worker alone has it", "yes")
            assert releasing.wait(60)
        else:
            store.wait(["the worker alone has it"])
            dist.all_reduce(total)
    """
    ws.add_validation(body, prelude=GLOO, role="guard")
    assert ws.run("validate", "--launcher", "torchrun").verdicts == {"cpu": "holds"}
