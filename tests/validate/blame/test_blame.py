"""Who is at fault, and how soon a hang ends, on real ranks."""

import pytest

from support import GLOO, blamed, write
from support.faults import STALLS, misjudged, run_faults

pytestmark = pytest.mark.slow


def test_a_rank_that_comes_after_the_groups_timeout_was_absent(ws):
    assert misjudged(run_faults(ws, ["late"])) == {}


def test_where_two_readings_fit_both_ranks_are_named(ws):
    found = run_faults(ws, ["lone_message", "past_the_root", "one_split", "own_groups"])
    groups = found.pop("own_groups")[1]["before"]["cause"]
    assert "[0, 3] on ranks 0, 3; [1, 2] on ranks 1, 2" in groups["detail"]
    assert "timeout" not in groups["message"]
    for name, (culprit, pair) in found.items():
        cause = pair["before"]["cause"]
        assert (cause["ranks"], cause["undecided"]) == (sorted([culprit, (culprit + 1) % 4]), True)
        if name == "one_split":
            receiver = (culprit + 1) % 4
            assert f"sends 20 elements to rank {receiver}, which expects 8" in cause["detail"]
            assert cause["message"].startswith("killed by SIGABRT: [enforce fail")
            assert cause["seen_on"] == [receiver]
            assert all(row["line"].startswith("validation/toy/") for row in cause["table"])


WAITS_FOR_ITS_THREAD = """
import threading, toy
done = threading.Event()
threading.Thread(target=lambda: 1 / toy.FIXED and done.set()).start()
done.wait()
"""


@pytest.mark.parametrize("once", [False, True])
def test_a_lone_process_that_waits_for_its_dead_thread_is_a_deadlock(ws, once):
    write(ws.root, {"validation/alone.py": WAITS_FOR_ITS_THREAD})
    ws.add_table(script="validation/alone.py", ranks=1, once=once, fails_with="ZeroDivisionError")
    validation = ws.run("validate").validation
    assert validation["verdict"] == "fixed"
    assert validation["before"]["cause"]["message"].startswith("hang: deadlock\n")


def test_ranks_that_wait_for_nccl_to_connect_them_are_not_absent(ws):
    """A gloo group stands in: it is called NCCL, and its collective blocks with no record."""
    body = """
        group = dist.new_group()
        dist.distributed_c10d._world.pg_backend_config[group] = "cuda:nccl"
        if not toy.FIXED and RANK != 2:
            dist.ProcessGroup.allreduce = lambda *_: time.sleep(600)
            dist.all_reduce(torch.ones(1), group=group)
        dist.barrier()
    """
    keys = {"ranks": 3, "stall": 1.5, "fails_with": "^hang"}
    cause = ws.validate(body, prelude=GLOO, **keys).validation["before"]["cause"]
    assert (cause["ranks"], cause["undecided"], cause["waiting"]) == ([2], False, [0, 1])
    assert "the first collective of group 1 nccl" in cause["detail"]


def test_the_program_sets_up_the_flight_recorder(ws):
    body = """
        time.sleep(0.5)
        os.environ["TORCH_FR_BUFFER_SIZE"] = "3"
        dist.init_process_group("gloo")
        for _ in range(9):
            dist.barrier()
        assert len(json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]) == 3
    """
    prelude = "import json, time, torch, torch.distributed as dist, toy"
    validation = ws.validate(body, prelude=prelude, role="guard", ranks=1).validation
    assert validation["verdict"] == "holds", validation["after"]["cause"]


def test_a_stuck_rank_is_named_with_its_line_and_the_others_are_waiting(ws):
    found = run_faults(ws, STALLS, stall=1.5)
    assert misjudged(found) == {}
    del found["limited_wait"]  # its ranks wait in two places
    for name, (culprit, pair) in found.items():
        cause = pair["before"]["cause"]
        assert f"in {name}\n" in cause["stack"]
        assert len(cause["waiting"]) == 3
        stuck, waiting = cause["table"][culprit], cause["table"][cause["waiting"][0]]
        assert (waiting["group"], waiting["collective"], waiting["sequence"]) == (
            "0 [0-3]",
            "all_reduce of Float[64]",
            2,
        )
        places = [row["line"].split(":") for row in (stuck, waiting)]
        lines = [(ws.root / path).read_text().splitlines()[int(n) - 1] for path, n in places]
        assert "600" in lines[0] or "GUILTY" in lines[0] or "pass" in lines[0]
        assert "dist.all_reduce" in lines[1]


def test_two_ranks_that_disagree_are_both_named_with_what_each_did(ws):
    without_two_calls = ["longer_message", "extra", "early_exit"]
    names = ["missing_send", "smaller", "order", *without_two_calls, "skipped"]
    found = run_faults(ws, names, ranks=2, seed=7)
    for name in without_two_calls:
        cause = found.pop(name)[1]["before"]["cause"]
        assert (cause["ranks"], cause["undecided"]) == ([0, 1], True), name
    for _, pair in found.values():
        cause = pair["before"]["cause"]
        assert (cause["ranks"], cause["undecided"]) == ([0, 1], True)
        assert len({(each["collective"], each["group"]) for each in cause["table"]}) == 2
    description = ws.description()
    assert "The records do not say which of ranks 0, 1 is at fault" in description
    assert (
        "| 1 | suspect | waits in | `barrier` | `0 [0, 1]` | `2` | `validation/toy/" in description
    )


SLOW = {
    "a slow rank": "time.sleep(3 * RANK); dist.barrier()",
    "work beside a collective that the other issues late": """
        other = dist.new_group()
        if RANK:
            work = dist.barrier(other, async_op=True)
            threading.Event().wait(3)
        dist.barrier()
        work.wait() if RANK else dist.barrier(other)
    """,
    "a wait for the store beside such a collective": """
        from torch.distributed.elastic.utils.store import barrier
        other = dist.new_group()
        if RANK:
            work = dist.barrier(other, async_op=True)
            with contextlib.suppress(RuntimeError):
                barrier(dist.distributed_c10d._get_default_store(), 2, "key", 3)
        dist.barrier()
        work.wait() if RANK else dist.barrier(other)
    """,
    "a thread that sends late": """
        late = lambda: (time.sleep(3), dist.send(torch.ones(1), 1 - RANK))
        thread = threading.Thread(target=late, daemon=True)
        thread.start()
        dist.recv(torch.ones(1), 1 - RANK)
        thread.join()
    """,
    "a future that a slow thread completes": """
        from concurrent.futures import ThreadPoolExecutor
        ThreadPoolExecutor().submit(time.sleep, 3 * RANK).result()
        dist.barrier()
    """,
    "a result from a pool of processes": """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(time.sleep, [3 * RANK])
        dist.barrier()
    """,
    "an event that a signal handler sets": """
        import signal
        threading.Thread(target=int).start()
        woken = threading.Event()
        signal.signal(signal.SIGALRM, lambda *_: woken.set())
        signal.alarm(3)
        woken.wait()
    """,
    "a wait that the program expects to time out": """
        work = dist.barrier([dist.new_group(), dist.new_group()][RANK], async_op=True)
        with contextlib.suppress(RuntimeError):
            work.wait(datetime.timedelta(seconds=3))
        os._exit(0)
    """,
}


@pytest.mark.parametrize("name", SLOW)
def test_what_is_only_slow_is_no_hang(ws, name):
    prelude = f"import contextlib, datetime, threading\n{GLOO}\nif not toy.FIXED: sys.exit()"
    validation = ws.validate(SLOW[name], prelude=prelude, role="guard", stall=20).validation
    assert validation["verdict"] == "holds", validation["after"]["cause"]


def test_messages_are_progress_and_do_not_shift_the_count_of_collectives(ws):
    body = """
        for step in range(10):
            dist.send(torch.ones(1), 1) if RANK == 0 else RANK == 1 and dist.recv(torch.ones(1), 0)
            time.sleep(0.25 * toy.FIXED)
        for step in range(150):
            dist.barrier()
        if RANK == 2 and not toy.FIXED:
            time.sleep(600)
        dist.barrier()
    """
    env = {"TORCH_FR_BUFFER_SIZE": "100"}  # so that it overflows
    keys = {"ranks": 3, "stall": 1.5, "fails_with": "^hang", "env": env}
    validation = ws.validate(body, prelude=GLOO, **keys).validation
    assert validation["verdict"] == "fixed"
    table = validation["before"]["cause"]["table"]
    assert [(each["part"], each["sequence"]) for each in table] == [
        ("waiting", 151),
        ("waiting", 151),
        ("at fault", 150),
    ]


def test_a_rank_that_leaves_before_the_others_have_met_is_found(ws):
    body = "RANK == 1 and not toy.FIXED and sys.exit()\ndist.init_process_group('gloo')"
    prelude = "import toy, torch.distributed as dist"
    validation = ws.validate(body, prelude=prelude, fails_with="hang").validation
    assert blamed(validation["before"]) == ("hang", [1], "hang: deadlock")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fails_with": "stalled", "stall": 3}, "hang: stalled for 3 s"),
        ({"fails_with": "hang", "timeout": 3, "end_deadlocks": False}, "hang: timeout after 3 s"),
    ],
)
def test_a_deadlock_is_left_to_reach_a_limit_where_that_is_asked_for(ws, keys, message):
    body = "toy.FIXED or dist.recv(torch.ones(1), 1 - RANK)"
    validation = ws.validate(body, prelude=GLOO, **keys).validation
    assert (validation["verdict"], validation["before"]["cause"]["message"]) == ("fixed", message)


def test_a_python_class_can_inherit_what_the_harness_wraps(ws):
    body = """
        class Work(dist.Work):
            def wait(self, timeout):
                return super().wait(timeout)

        class Group(dist.ProcessGroup):
            pass

        for call, text in [
            (lambda: Work().wait(datetime.timedelta(milliseconds=1)), "timed out"),
            (lambda: Group(0, 2).send([torch.ones(1)], 1, 0), "No backend"),
        ]:
            with unittest.TestCase().assertRaisesRegex(RuntimeError, text):
                call()
    """
    prelude = f"import datetime, unittest\n{GLOO}"
    validation = ws.validate(body, prelude=prelude, role="guard", ranks=1).validation
    assert validation["verdict"] == "holds", validation["after"]["cause"]


def test_torch_compile_does_not_see_the_harness(ws):
    body = """
        seen = []

        @torch.compile(backend=lambda graph, inputs: seen.append(graph) or graph)
        def step(tensor):
            tensor = tensor + 1
            (dist.recv if RANK else dist.send)(tensor, 1 - RANK)
            dist.all_reduce(tensor, async_op=True).wait()
            return tensor * 2

        assert step(torch.ones(1)) == 8 and seen
    """
    env = {"TORCH_LOGS": "graph_breaks,dynamo"}
    validation = ws.validate(body, prelude=GLOO, role="guard", env=env).validation
    assert validation["verdict"] == "holds"
    with open(validation["after"]["logs"][0]) as file:
        traced = [line for line in file if "torchdynamo start tracing" in line]
    assert traced
    assert [line for line in traced if "harness" in line] == []
