"""Reads the JSON that torch's Flight Recorder dumps, for gloo and NCCL alike."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ..shared.activity import Activity, Operation, channel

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
) -> Activity:
    """`epoch` is the launch on the wall clock, and `groups` are those whose members are known.

    `group_at` tells apart the groups that have had one name, by a time.
    """
    groups = dict(groups)
    collectives: dict[tuple[str, int], Operation] = {}
    messages: list[Operation] = []
    posted: Counter[str] = Counter()
    queued = False
    for dump in dumps:
        entries = dump.get("entries", [])
        for entry, done in zip(entries, _done(entries), strict=True):
            backend, _, name = entry["profiling_name"].partition(":")
            at = round(entry["time_created_ns"] / 1e9 - epoch, 6)
            group = group_at(entry["process_group"][0], at)
            if group not in groups and (known := dump.get("pg_config", {}).get(group)):
                groups[group] = tuple(json.loads(known["ranks"]))
            queued = queued or backend != "gloo"
            seq, peer = entry["collective_seq_id"], None
            if entry.get("is_p2p"):
                message = _MESSAGE.fullmatch(name)
                if done or not message or int(message[2]) >= len(groups.get(group, ())):
                    continue
                # Unfinished ones are matched among themselves, since old entries are lost.
                name, peer = message[1], groups[group][int(message[2])]
                posted[channel(group, name, peer, 0)] += 1
                seq = posted[channel(group, name, peer, 0)]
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
        operations=tuple(sorted([*collectives.values(), *messages], key=lambda part: part.at)),
    )


def _done(entries: list[dict[str, Any]]) -> list[bool]:
    """Which entries have finished: by `retired` for gloo, whose `state` never changes.

    NCCL also retires what has timed out, so there `state` decides. The parts of a coalesced batch
    have no state of their own: its closing entry has it.
    """
    done = []
    closing: dict[str, dict[str, Any]] = {}
    for entry in reversed(entries):
        backend, _, name = entry["profiling_name"].partition(":")
        group = entry["process_group"][0]
        if name == "coalesced":
            closing[group] = entry
        batch = closing.get(group, entry)
        if any(batch[key] != entry[key] for key in ("collective_seq_id", "p2p_seq_id")):
            batch = entry
        done.append(entry["retired"] if backend == "gloo" else batch["state"] == "completed")
    return done[::-1]
