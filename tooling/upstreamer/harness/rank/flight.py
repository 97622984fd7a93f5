"""Reads the JSON that torch's Flight Recorder dumps, for gloo and NCCL alike."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ..shared.activity import Activity, Operation, channel, on_backend

Dump = dict[str, Any]
_MESSAGE = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")


def backends(dumps: Iterable[Dump]) -> list[str]:
    """The backends that carried a collective, from names such as `gloo:all_reduce`."""
    names = (entry["profiling_name"] for dump in dumps for entry in dump.get("entries", ()))
    return sorted({name.partition(":")[0] for name in names if ":" in name})


def read(
    dumps: Iterable[Dump],
    epoch: float,
    groups: dict[str, tuple[int, ...]],
    group_at: Callable[[str, float], str] = lambda name, _at: name,
    issuing_since: float = math.inf,
) -> Activity:
    """`epoch` is the launch on the wall clock, and `groups` are those whose members are known.

    `group_at` tells apart the groups that have had one name, by a time. `issuing_since` is when
    a call began that has not returned.
    """
    groups = dict(groups)
    collectives: dict[tuple[str, int], Operation] = {}
    messages: list[Operation] = []
    posted: Counter[str] = Counter()
    finished: Counter[str] = Counter()
    queued = lost_records = False
    for dump in dumps:
        entries = dump.get("entries", [])
        batches = {_launch_of(entry) for entry in entries if entry.get("is_p2p")}
        for entry, done in zip(entries, _done(entries, epoch + issuing_since), strict=True):
            backend, _, name = entry["profiling_name"].partition(":")
            at = round(entry["time_created_ns"] / 1e9 - epoch, 6)
            made_as = group_at(entry["process_group"][0], at)
            if made_as not in groups and (known := dump.get("pg_config", {}).get(made_as)):
                groups[made_as] = tuple(json.loads(known["ranks"]))
            group = on_backend(made_as, backend)
            if made_as in groups:
                groups[group] = groups[made_as]
            on_device = backend != "gloo"
            queued |= on_device
            lost_records |= on_device and entries[0].get("record_id") != 0
            seq, peer = entry["collective_seq_id"], None
            # The entry that closes a batch of messages looks like the previous collective.
            if entry.get("is_p2p") or (name == "coalesced" and _launch_of(entry) in batches):
                message = _MESSAGE.fullmatch(name)
                if not message or int(message[2]) >= len(groups.get(group, ())):
                    continue
                # Unfinished ones are numbered among themselves, since old entries may be lost.
                name, peer = message[1], groups[group][int(message[2])]
                line = channel(group, name, peer, 0)
                (finished if done else posted)[line] += 1
                if done:
                    continue
                seq = posted[line]
            operation = Operation(
                group=group,
                name=name,
                seq=seq,
                at=at,
                done=done,
                sizes=tuple(map(tuple, entry["input_sizes"])),
                dtypes=tuple(entry.get("input_dtypes", ())),
                peer=peer,
                timeout=entry["timeout_ms"] / 1000 if "timeout_ms" in entry else None,
                on_device=on_device,
            )
            if peer is None:
                collectives[group, seq] = operation  # of a coalesced batch, its closing entry
            else:
                messages.append(operation)
    return Activity(
        queued=queued,
        groups=groups,
        issued=dict(sorted(collectives)),
        posted=dict(posted),
        uncounted=None if lost_records else dict(finished),
        operations=tuple(sorted([*collectives.values(), *messages], key=lambda part: part.at)),
    )


def _launch_of(entry: dict[str, Any]) -> tuple[str, int, int]:
    """What the entries of one batch share."""
    return entry["process_group"][0], entry["collective_seq_id"], entry["p2p_seq_id"]


def _done(entries: list[dict[str, Any]], issuing_since: float) -> list[bool]:
    """The parts of a batch have no state of their own: its closing entry has it."""
    closing = {_launch_of(e): e for e in entries if e["profiling_name"].endswith(":coalesced")}
    return [_has_finished(closing.get(_launch_of(e), e), issuing_since) for e in entries]


def _has_finished(entry: dict[str, Any], issuing_since: float) -> bool:
    if entry["profiling_name"].startswith("gloo:"):
        return bool(entry["retired"])  # its `state` never changes
    if entry["time_created_ns"] / 1e9 >= issuing_since:
        return bool(entry["retired"])  # until its kernel is queued, it reads as completed
    # A kernel that NCCL's watchdog aborts also completes, but it is never retired.
    is_overdue = time.time() > entry["time_created_ns"] / 1e9 + entry["timeout_ms"] / 1000
    return bool(entry["state"] == "completed" and (entry["retired"] or not is_overdue))
