"""Which waits for a GPU prove a deadlock, on real ranks with simulated CUDA and NCCL."""

import pytest

from support.gpus import simulate_gpus

pytestmark = pytest.mark.slow

# The pair's seed picks the case. Without the fix, rank 0 does that, while rank 1 waits in a
# collective of `first`, which it needs rank 0 to join before it comes to that of `second`.
PROGRAM = """
    torch.cuda.set_device(RANK)
    dist.init_process_group("nccl")
    first, second, tensor = dist.new_group(), dist.new_group(), torch.zeros(1).cuda()
    side_stream, on_cpu, SLOW = torch.cuda.Stream(), torch.ones(1), 6 * 10**9

    def reduce(group):
        dist.all_reduce(tensor, group=group)
        tensor.item()

    reduce(first), reduce(second)
    if RANK == 0 and not toy.FIXED:
        exec(CASES[int(os.environ["UPSTREAMER_SEED"])])
        raise ValueError("it went on")
    reduce(first), reduce(second)
    dist.destroy_process_group()
"""
BEGIN = "work = dist.all_reduce(tensor, group=second, async_op=True)\n"
DEADLOCKS = [
    BEGIN + "work.wait(); tensor.item()",
    BEGIN + "with side_stream: work.wait()\nside_stream.synchronize()",
    BEGIN + "torch.cuda.synchronize()",
]
ONLY_SLOW = [
    # The host computes while its stream waits, and is always found in `.item()`.
    BEGIN + "work.wait(); end = time.monotonic() + 3\nwhile time.monotonic() < end: on_cpu.item()",
    # It waits for a slow kernel, on another stream than the one that waits for the collective.
    BEGIN + "work.wait()\nwith side_stream: torch.cuda._sleep(SLOW); tensor.cpu()",
]


def test_a_wait_proves_a_deadlock_only_behind_what_cannot_finish(ws, monkeypatch, tmp_path):
    simulate_gpus(monkeypatch, tmp_path)
    cases = [*DEADLOCKS, *ONLY_SLOW]
    prelude = f"import toy, torch, torch.distributed as dist\nCASES = {cases!r}"
    ws.add_validation(PROGRAM, prelude=prelude, device="cuda", launcher="fork", fails_with=".")
    assert ws.run("validate", "--seed", 0, "--repeat", len(cases)).validation["verdict"] == "fixed"
    messages = [pair["before"]["cause"]["message"] for pair in ws.records()[0]["pairs"]]
    expected = ["hang: deadlock"] * len(DEADLOCKS) + ["ValueError: it went on"] * len(ONLY_SLOW)
    assert messages == expected
