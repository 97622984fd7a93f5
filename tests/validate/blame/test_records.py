"""The rules of blame and deadlock, on Flight Recorder dumps and no ranks."""

import json
import time
from dataclasses import replace
from math import comb

import pytest

from support import PROJECT
from upstreamer.evidence.run import Rank
from upstreamer.evidence.significance import fisher
from upstreamer.evidence.wording import position_rows
from upstreamer.harness.rank import flight
from upstreamer.harness.shared import messages, waits
from upstreamer.harness.shared.activity import Activity, Operation, channel
from upstreamer.validate.blame.rules import find_cause

WORLD = range(64)
GROUPS = {"0": list(WORLD), **{f"tp{n}": list(WORLD[8 * n : 8 * n + 8]) for n in range(8)}}


def entry(name, seq, state="completed", group="0", size=1024, dtype="BFloat16", p2p=0):
    """The fields that `dump_json` in torch's FlightRecorderDetail.hpp writes."""
    return {
        "record_id": 0,
        "pg_id": 0,
        "process_group": [group, "default_pg"],
        "thread_name": "python",
        "thread_id": "1",
        "collective_seq_id": seq,
        "p2p_seq_id": p2p,
        "op_id": seq + p2p,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": (seq + p2p) * 10**6,
        "input_sizes": [[size]],
        "input_dtypes": [dtype],
        "output_sizes": [[size]],
        "output_dtypes": [dtype],
        "state": state,
        "time_discovered_started_ns": 0,
        "time_discovered_completed_ns": 0,
        "retired": state == "completed",
        "timeout_ms": 600_000,
        "is_p2p": name.startswith(("send", "recv")),
    }


def nccl(entries_of, world=WORLD, ended=None, said=""):
    """Ranks whose dumps have two finished collectives, and then these entries."""
    config = {name: {"name": name, "desc": "", "ranks": str(each)} for name, each in GROUPS.items()}
    config["0"]["ranks"] = str(list(world))
    ranks = []
    for rank in world:
        entries = [entry("broadcast", 1), entry("all_reduce", 2), *entries_of(rank)]
        activity = flight.read(
            [{"version": "2.10", "pg_config": config, "entries": entries}], 0, {}
        )
        code = (ended or {}).get(rank)
        ending = {"exit_code": code, "abort_message": said if code else ""}
        ranks.append(Rank(rank=rank, seconds=700, activity=activity, **ending))
    return ranks


def stuck(name="all_reduce", seq=3, **more):
    return entry(name, seq, "started", **more)


def test_torchs_own_analyser_reads_these_entries():
    from torch.distributed.flight_recorder.components.types import Op

    members = {"0": set(WORLD)}
    assert Op(stuck(), members, "0").type == "all_reduce"
    received = Op(stuck("recv 3<-2", p2p=1), members, "0")
    assert (received.src, received.dst) == (2, 3)
    (ours,) = waits.unfinished(nccl(lambda _: [stuck("recv 3<-2", p2p=1)])[3].activity)
    assert (ours.name, ours.peer) == ("recv", 2)


@pytest.mark.parametrize(
    ("odd", "text"),
    [
        ([], "rank 37 never came to"),
        ([stuck("_all_gather_base")], "different collectives"),
        ([stuck(size=512)], "different sizes"),
        ([stuck(dtype="Float")], "different types"),
    ],
)
def test_one_rank_in_64_is_found(odd, text):
    cause = find_cause(nccl(lambda rank: odd if rank == 37 else [stuck()]), "stalled for 60 s")
    assert (cause.kind, cause.ranks, cause.undecided) == ("hang", (37,), False)
    assert text in cause.detail
    assert len(cause.waiting) == 63
    assert [row[:2] for row in position_rows(cause.table)] == [
        ("0-36, 38-63", "waiting"),
        ("37", "at fault"),
    ]


def test_blame_follows_waits_from_the_world_into_a_subgroup():
    def entries(rank):
        queued = [stuck(seq=1, group="tp4"), entry("all_reduce", 4, "scheduled", group="tp4")]
        return [] if rank == 37 else queued if rank in GROUPS["tp4"] else [stuck()]

    cause = find_cause(nccl(entries), "stalled for 60 s")
    assert (cause.ranks, len(cause.waiting)) == ((37,), 63)


def test_a_rank_that_skips_its_subgroups_collective_is_outvoted_there():
    ranks = nccl(lambda n: [stuck(seq=1, group="tp4") if n // 8 == 4 and n != 37 else stuck()])
    assert find_cause(ranks, "stalled for 60 s").ranks == (37,)


def test_a_rank_that_is_held_up_in_a_cycle_is_not_outvoted_with_the_culprit():
    """Rank 4 skips what it shares with rank 0, for which ranks 1 to 3 then wait."""
    groups = {"0": tuple(range(8)), "dp": (0, 4), "tp": (0, 1, 2, 3)}
    ranks = [
        Rank(
            rank=rank,
            exit_code=None,
            seconds=5,
            activity=blocked(Operation(group, "barrier", 1), groups=groups, waiting=True),
        )
        for rank, group in enumerate(["dp", *["tp"] * 3, *["0"] * 4])
    ]
    cause = find_cause(ranks, "deadlock")
    assert cause.undecided
    assert 4 in cause.ranks


def test_half_against_half_is_not_decided():
    cause = find_cause(nccl(lambda rank: [stuck(size=1 + rank % 2)]), "stalled for 60 s")
    assert (cause.ranks, cause.undecided) == (tuple(WORLD), True)


@pytest.mark.parametrize(
    ("callers", "named", "undecided"),
    [({0}, (0,), False), ({0, 1}, (0, 1, 2, 3), True), ({0, 1, 2}, (3,), False)],
)
@pytest.mark.parametrize("still_leaving", [False, True])
def test_a_call_too_many_is_told_from_an_early_exit_only_by_a_majority(
    callers, named, undecided, still_leaving
):
    others = set(range(4)) - callers
    exits = {} if still_leaving else dict.fromkeys(others, 0)
    ranks = nccl(lambda rank: [stuck()] if rank in callers else [], range(4), exits)
    for rank in others if still_leaving else ():
        stack = '  File "distributed_c10d.py", line 1, in destroy_process_group\n'
        activity = replace(ranks[rank].activity, stack=stack)
        ranks[rank] = Rank(rank=rank, exit_code=None, seconds=700, activity=activity)
    cause = find_cause(ranks, "deadlock")
    assert (cause.ranks, cause.undecided) == (named, undecided)


WATCHDOG = "Process group watchdog thread terminated with exception: "


# The kernel has completed if the watchdog aborted it first, as it does under torchrun.
@pytest.mark.parametrize("state", ["scheduled", "completed"])
@pytest.mark.parametrize("said", ["", WATCHDOG + "Watchdog caught collective operation timeout"])
def test_ranks_that_nccls_watchdog_aborts_are_not_at_fault(state, said):
    timed_out = {**entry("all_reduce", 3, state), "retired": False}
    aborted = {rank: -6 for rank in WORLD if rank != 37}
    cause = find_cause(nccl(lambda n: [timed_out] * (n != 37), ended=aborted, said=said), None)
    assert (cause.kind, cause.ranks, len(cause.waiting)) == ("hang", (37,), 63)
    assert cause.message == f"hang: killed by SIGABRT: {said}".removesuffix(": ")


def test_a_cuda_error_that_the_watchdog_reports_is_that_ranks_own():
    said = WATCHDOG + "CUDA error: an illegal memory access was encountered"
    cause = find_cause(nccl(lambda _: [stuck()], range(4), {2: -6}, said), None)
    assert (cause.kind, cause.ranks) == ("signal", (2,))
    assert cause.message.endswith("illegal memory access was encountered")


def test_a_collective_that_has_just_completed_is_done_before_it_is_retired():
    fresh = {**entry("all_reduce", 3), "retired": False, "time_created_ns": time.time_ns()}
    assert waits.unfinished(nccl(lambda _: [fresh], range(2))[0].activity) == []


def test_the_end_of_a_batch_of_messages_is_no_collective():
    def entries(rank):
        batch = [entry(name, 2, "scheduled", p2p=1) for name in ("send 0->1", "coalesced")]
        return batch if rank == 0 else [stuck()] * (rank > 1)

    cause = find_cause(nccl(entries, range(4)), "stalled for 60 s")
    assert (cause.ranks, cause.undecided) == ((1,), False)
    assert "different collectives" not in cause.detail


@pytest.mark.parametrize(("skipped", "count"), [("gloo", 2), ("nccl", 4)])
def test_each_backend_of_a_group_numbers_its_own_collectives(skipped, count):
    def entries(rank):
        calls = [("gloo:all_gather", entry("", 1)), ("nccl:all_reduce", entry("", 3))]
        calls += [(f"{skipped}:broadcast", stuck(seq=count))] * (rank != 3)
        return [{**fields, "profiling_name": name} for name, fields in calls]

    cause = find_cause(nccl(entries, range(4)), "stalled for 60 s")
    assert (cause.ranks, cause.undecided) == ((3,), False)
    assert cause.detail.startswith("rank 3 never came to broadcast")
    assert "also show" not in cause.detail


def test_a_pipeline_is_blamed_on_the_stage_that_did_not_send():
    def entries(rank):
        batch = [entry("send 0->1", 2, "scheduled", p2p=1), entry("coalesced", 2, p2p=1)]
        return batch if rank == 0 else [stuck(f"recv {rank}<-{rank - 1}", 2, p2p=2)] * (rank > 1)

    cause = find_cause(nccl(entries, range(4)), "stalled for 60 s")
    assert (cause.ranks, cause.waiting) == ((1,), (2, 3))


def test_uneven_all_to_all_is_no_mismatch_and_names_nobody_in_particular():
    cause = find_cause(nccl(lambda rank: [stuck("all_to_all", size=rank)]), "stalled for 60 s")
    assert (cause.undecided, cause.detail) == (True, "")


def test_a_timeout_that_cuts_off_a_moving_job_blames_no_one_rank():
    ranks = nccl(lambda rank: [stuck(seq=699_900)] * (rank != 37))
    assert find_cause(ranks, "timeout after 700 s").undecided


RECORDED = json.loads((PROJECT / "tests/fixtures/gloo-faults.json").read_text())


@pytest.mark.parametrize("fault", RECORDED)
def test_records_from_gloo_name_their_culprit(fault):
    culprit, ranks = RECORDED[fault]["culprit"], []
    for rank in RECORDED[fault]["ranks"]:
        ranks.append(Rank(**{**rank, "activity": messages.convert(Activity, rank["activity"])}))
    assert find_cause(ranks, "deadlock").ranks == (culprit,)
    assert waits.deadlocked({each.rank: each.activity for each in ranks}, range(4))


def blocked(*operations, **more):
    issued = {each.group: each.seq for each in operations if not each.is_message}
    posted = {channel("0", each.name, each.peer, 0): 1 for each in operations if each.is_message}
    groups = {"0": (0, 1), "1": (0, 1)}
    found = Activity(blocked=True, groups=groups, issued=issued, posted=posted)
    return replace(found, operations=operations, **more)


FIRST, SECOND = Operation("0", "barrier", 1), Operation("1", "barrier", 1)


@pytest.mark.parametrize(
    ("ranks", "proven"),
    [
        ([blocked(FIRST), blocked(SECOND)], True),
        ([blocked(FIRST), blocked(FIRST)], False),
        ([blocked(FIRST), blocked(SECOND, blocked=False)], False),
        ([blocked(FIRST), Activity(answered=False)], False),
        ([blocked(FIRST, SECOND), blocked(SECOND)], False),
        ([blocked(replace(FIRST, timeout=2)), blocked(SECOND)], False),
        ([blocked(Operation("0", "recv", 1, peer=1 - n)) for n in (0, 1)], True),
        ([blocked(Operation("0", "recv", 1)), blocked(Operation("0", "send", 1, peer=0))], False),
    ],
)
def test_a_deadlock_is_proven_only_if_nothing_can_finish(ranks, proven):
    assert waits.deadlocked(dict(enumerate(ranks)), [0, 1]) == proven


HELD = replace(FIRST, on_device=True, holds_host=True)
OTHER = replace(SECOND, on_device=True, holds_host=True)


def at_device(*operations, **more):
    return blocked(*operations, queued=True, waits_for_device=True, **more)


@pytest.mark.parametrize(
    ("ranks", "proven"),
    [
        ([at_device(HELD), at_device(OTHER)], True),
        ([at_device(HELD), at_device(replace(HELD, name="all_reduce"))], True),
        ([at_device(HELD), at_device(replace(OTHER, holds_host=False))], False),
        ([at_device(HELD), blocked(replace(OTHER, holds_host=False))], False),
        ([at_device(HELD), at_device(replace(HELD, name="connect"))], False),
        (
            [at_device(replace(HELD, name="broadcast", dtypes=(t,))) for t in ("Int", "Float")],
            False,
        ),
        # A host runs ahead, so what it has queued behind a hopeless operation does not matter.
        ([at_device(HELD, OTHER), at_device(replace(HELD, name="all_reduce"), OTHER)], True),
    ],
)
def test_a_wait_for_the_device_is_a_deadlock_only_behind_a_hopeless_operation(ranks, proven):
    assert waits.deadlocked(dict(enumerate(ranks)), [0, 1]) == proven


@pytest.mark.parametrize(
    ("sent", "first_record", "proven"), [(0, 0, True), (1, 0, False), (0, 2000, False)]
)
def test_a_send_that_has_finished_may_still_be_received(sent, first_record, proven):
    """Rank 1 may be behind a slow kernel, and rank 0 has gone on to a collective."""

    def waiting_in(*entries):
        dump = {"entries": [{**fields, "record_id": first_record} for fields in entries]}
        activity = flight.read([dump], 0, {"0": (0, 1)})
        held = tuple(replace(op, holds_host=True) for op in activity.operations)
        return replace(activity, operations=held, blocked=True, waits_for_device=True)

    sender = waiting_in(*[entry("send 0->1", 0, p2p=1)] * sent, stuck(seq=1))
    ranks = {0: sender, 1: waiting_in(stuck("recv 1<-0", 0, p2p=1))}
    assert waits.deadlocked(waits.with_all_messages(ranks), [0, 1]) == proven


def test_a_collective_whose_call_has_not_returned_is_not_done():
    """Its event has not been recorded yet, and CUDA calls such an event complete."""
    fresh = {**entry("all_reduce", 1), "retired": False, "time_created_ns": time.time_ns()}
    activity = flight.read([{"entries": [fresh]}], 0, {"0": (0, 1)}, issuing_since=1)
    assert [operation.name for operation in waits.unfinished(activity)] == ["all_reduce"]


def test_with_no_records_a_rank_that_waits_in_a_collective_is_not_absent():
    receiving = blocked(Operation("0", "recv", 1, peer=1), waiting=True)
    activities = [receiving, blocked(waiting=True)]
    ranks = [Rank(rank=n, exit_code=None, seconds=9, activity=activities[n]) for n in (0, 1)]
    cause = find_cause(ranks, "stalled for 5 s")
    assert (cause.ranks, cause.undecided) == ((0, 1), True)


def test_with_no_records_the_rank_that_gloo_aborts_is_only_a_suspect():
    said = "[enforce fail at pair.cc:456] op.preamble.length <= op.nbytes. 64 vs 32."
    aborted = Rank(rank=0, exit_code=-6, seconds=1, activity=blocked(), abort_message=said)
    cause = find_cause([aborted, Rank(rank=1, exit_code=None, seconds=4)], None)
    assert (cause.ranks, cause.undecided, cause.seen_on) == ((0, 1), True, (0,))


def test_fishers_test_agrees_with_counting():
    assert fisher(7, 20, 0, 20) == pytest.approx(comb(20, 7) / comb(40, 7))
    assert fisher(3, 4, 1, 4) == pytest.approx(17 / 70)
    assert fisher(3, 3, 0, 3) == 0.05
