"""Finds the call in which a thread waits for NCCL to connect it with its peers.

Without `device_id=`, NCCL connects a group in its first collective, and two ranks in their first
message. That waits for the peers before anything is recorded, so only the stack shows it.
"""

import os
import traceback
from collections.abc import Callable
from dataclasses import replace
from types import FrameType

from ..shared.activity import CONNECT, Activity, Operation, channel, on_backend

_C10D = "torch.distributed.distributed_c10d"
_MESSAGES = {"isend": ("send", "group_dst"), "irecv": ("recv", "group_src")}
_COLLECTIVES = (
    *("all_gather", "all_reduce", "all_to_all", "barrier", "batch_isend_irecv"),
    *("broadcast", "gather", "reduce", "scatter"),
)


def with_connecting(
    activity: Activity, frame: FrameType, group_named: Callable[[str], str]
) -> Activity:
    """The activity with that call as an unfinished operation, if this frame is in one."""
    calls = [caller for caller, _ in traceback.walk_stack(frame) if _communicates(caller)]
    if not calls or os.environ.get("TORCH_FR_BUFFER_SIZE") == "0":  # then no call has a record
        return activity
    call, world = calls[-1], calls[-1].f_globals["_world"]
    group = call.f_locals.get("group") or world.default_pg
    if "nccl" not in world.pg_backend_config.get(group, ""):
        return activity
    made_as = group_named(world.pg_names[group])
    members, key = activity.groups[made_as], on_backend(made_as, "nccl")
    # When it began is not known, only that it was after the last operation.
    at = max((operation.at for operation in activity.operations), default=0.0)
    if message := _MESSAGES.get(call.f_code.co_name):
        name, peer = message[0], members[call.f_locals[message[1]]]
        line = channel(key, name, peer, 0)
        operation = Operation(key, name, activity.posted.get(line, 0) + 1, at, peer=peer)
        activity = replace(activity, posted={**activity.posted, line: operation.seq})
    elif key in activity.groups:  # it has records, so it is connected
        return activity
    else:
        operation = Operation(key, CONNECT, 1, at)
        activity = replace(activity, issued={**activity.issued, key: 1})
    groups = {**activity.groups, key: members}
    operations = (*activity.operations, replace(operation, on_device=True))
    return replace(activity, queued=True, groups=groups, operations=operations)


def _communicates(frame: FrameType) -> bool:
    """The names of variants, such as `all_gather_object`, begin with that of their collective."""
    name = frame.f_code.co_name
    is_call = name in _MESSAGES or name.startswith(_COLLECTIVES)
    return is_call and frame.f_globals.get("__name__") == _C10D
