"""A stand-in for CUDA and NCCL in a CPU build of torch.

It has the traits that the harness depends on. Operations are queued on streams, and the host goes
on. Reading a tensor waits for the current stream, and spins meanwhile. A group's first collective
waits for all members, and has no record until then. A send can finish before its receive begins.
The ranks exchange their data through files. No thread plays the GPU, since the harness would see
it: tasks move on whenever they are queued, waited for, or looked at by the harness's heartbeat.
"""

import contextlib
import ctypes
import json
import os
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from types import FunctionType, SimpleNamespace

import torch
import torch.cuda.nccl
import torch.distributed as dist

c10d = dist.distributed_c10d
_lock, _libc = threading.RLock(), ctypes.CDLL(None)
_pending, _records, _batch = [], [], []
_streams = []  # the last is the current one
_counts = Counter()
_count = len(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1,2").replace(",", ""))
_gpu = SimpleNamespace(index=0, is_started=False)


class Task:
    """Runs after some others. `step` is then called until it says that the task is done."""

    def __init__(self, after, step=lambda: True):
        self.after, self.step, self.done = list(filter(None, after)), step, False
        _pending.append(self)


class Stream:
    def __init__(self):
        self.last, self.stream_id, self.wait = None, id(self), _waiting_for(self.add)

    device_index = property(lambda _: _gpu.index)
    # The harness knows this method by its name and its module.
    synchronize = FunctionType(
        (lambda self: self.wait()).__code__.replace(co_name="synchronize"),
        {"__name__": "torch.cuda.streams"},
    )

    def add(self, step=lambda: True, after=None):
        self.last = Task([self.last, after], step)
        return self.last

    def __enter__(self):
        _streams.append(self)

    def __exit__(self, *_):
        _streams.pop()


def _advance():
    with _lock:
        for task in _pending.copy():
            if all(earlier.done for earlier in task.after) and task.step():
                task.done = True
                _pending.remove(task)


def _spinning(condition, then=lambda: None):
    """A function that makes a `condition`, and spins until it holds.

    As with CUDA, it spins in native code, without the GIL, and with no frame above its caller's.
    """

    def locked_until_over():
        is_over, lock = condition(), ctypes.pointer(ctypes.c_int())
        _libc.pthread_spin_init(lock, 0)
        _libc.pthread_spin_lock(lock)
        Task([], lambda: is_over() and _libc.pthread_spin_unlock(lock) == 0)
        _advance()
        return lock

    spins = map(_libc.pthread_spin_lock, iter(locked_until_over, None))
    return partial(next, map(lambda _: then(), spins))  # noqa: C417


def _waiting_for(make_task, then=lambda: None):
    return _spinning(lambda: partial(getattr, make_task(), "done"), then)


def _kernel(cycles):
    ends = []

    def step():
        if not ends:
            ends.append(time.monotonic() + cycles / 2e9)
        return time.monotonic() > ends[0]

    _streams[-1].add(step)


def _file(*name):
    return Path(os.environ["TMPDIR"], "nccl " + " ".join(map(str, name)))


def _put(value, *name):
    if not _file(*name).exists():
        _file(*name, "new").write_text(json.dumps(value))
        _file(*name, "new").rename(_file(*name))


def _gather(group, value, *name):
    """Every member's value, once all have given one."""
    _put(value, group.group_name, *name, group.rank())
    paths = [_file(group.group_name, *name, rank) for rank in range(group.size())]
    return all(map(Path.exists, paths)) and [json.loads(path.read_text()) for path in paths]


def _record(group, name, tensor, task=None):
    entry = {
        "record_id": len(_records),
        "process_group": [group.group_name, ""],
        "collective_seq_id": _counts[group, "collectives"],
        "p2p_seq_id": _counts[group, "batches"],
        "profiling_name": f"nccl:{name}",
        "time_created_ns": time.time_ns(),
        "input_sizes": [list(tensor.shape)],
        "input_dtypes": ["Float"],
        "timeout_ms": 600_000,
        "is_p2p": name.startswith(("send", "recv")),
    }
    _records.append((entry, task))


def _dump(with_collectives, _only_active):
    _advance()
    entries = [
        {**entry, "state": "completed" if done else "scheduled", "retired": done}
        for entry, task in _records.copy()
        for done in [bool(task and task.done)]
    ]
    tasks = [task for _, task in _records if task]
    status = {
        "last_enqueued_collective": len(tasks),
        "last_completed_collective": sum(task.done for task in tasks),
    }
    return json.dumps({"pg_status": {"0": status}, "entries": entries if with_collectives else []})


class Work(dist.Work):
    def __init__(self, task, stops_the_host=False):
        super().__init__()
        self.task, self.stops_the_host = task, stops_the_host


def _wait(work):
    _streams[-1].add(after=work.task)
    if work.stops_the_host:
        _streams[-1].wait()


def _collective(group, name, tensor, is_async):
    _spinning(lambda: partial(_gather, group, 0, "connect"))()
    _counts[group, "collectives"] += 1
    number = _counts[group, "collectives"]

    def step():
        values = _gather(group, _values(tensor), number, name, tensor.numel())
        if values:
            tensor.copy_(torch.tensor(values).sum(0))
        return bool(values)

    task = Task([_streams[-1].last], step) if is_async else _streams[-1].add(step)
    _record(group, name, tensor, task)
    _advance()
    return task


def _allreduce(group, tensors, options):
    task = _collective(group, "all_reduce", tensors[0], options.asyncOp)
    return Work(task) if options.asyncOp else None


def _barrier(group, opts):
    return Work(_collective(group, "all_reduce_barrier", torch.ones(1), opts.asyncOp), True)


def _message(name, arrow):
    def post(group, tensors, peer, _tag):
        pair = (group.rank(), peer) if name == "send" else (peer, group.rank())
        _counts[group, name, peer] += 1
        key = group.group_name, *pair, _counts[group, name, peer]
        step = (lambda: _put(0, *key) or True) if name == "send" else _file(*key).exists
        _batch.append(Task([_streams[-1].last], step))
        _record(group, f"{name} {group.rank()}{arrow}{peer}", tensors[0])

    return post


def _start_batch(group, _device):
    _counts[group, "batches"] += 1


def _end_batch(group, _device):
    _record(group, "coalesced", torch.ones(1), task := Task(_batch))
    _batch.clear()
    _advance()
    return Work(task)


def _to_gpu(tensor):
    tensor.on_gpu = _gpu.is_started = True
    return tensor


def _reading(read):
    def method(tensor):
        own = partial(read, tensor)
        return _waiting_for(_streams[-1].add, own) if tensor.is_cuda else own

    return property(method)


def _called_nccl(make, *gloo):
    def make_with_gloo(*_backend):
        group = make(*gloo)
        c10d._world.pg_backend_config[group or dist.group.WORLD] = "cuda:nccl"
        return group

    return make_with_gloo


def _set(owner, **attributes):
    for name, value in attributes.items():
        setattr(owner, name, value)


_values, _device = torch.Tensor.tolist, torch.Tensor.device
_set(
    torch.Tensor,
    cuda=_to_gpu,
    is_cuda=property(lambda tensor: "on_gpu" in vars(tensor)),
    get_device=lambda _: _gpu.index,
    device=property(lambda t: torch.device("cuda") if t.is_cuda else _device.__get__(t)),
    **{name: _reading(getattr(torch.Tensor, name)) for name in ("item", "tolist", "cpu")},
)
_set(
    torch._C,
    _cuda_synchronize=_waiting_for(lambda: Task(_pending)),
    _cuda_hasPrimaryContext=lambda index: index == _gpu.index,
)
_set(
    torch.cuda,
    is_available=lambda: _count > 0,
    is_initialized=lambda: _gpu.is_started,
    manual_seed_all=lambda _: None,
    device_count=lambda: _count,
    get_device_name=lambda _: "NVIDIA H100",
    set_device=lambda index: setattr(_gpu, "index", index),
    current_device=lambda: _gpu.index,
    current_stream=lambda _gpu=None: _streams[-1],
    _lazy_init=lambda: None,
    device=contextlib.nullcontext,
    Stream=Stream,
    _sleep=_kernel,
)
_set(
    dist.ProcessGroup,
    allreduce=_allreduce,
    barrier=_barrier,
    send=_message("send", "->"),
    recv=_message("recv", "<-"),
    _start_coalescing=_start_batch,
    _end_coalescing=_end_batch,
    _get_backend=lambda _group, _device: SimpleNamespace(supports_coalescing=True),
)
_set(
    dist,
    init_process_group=_called_nccl(dist.init_process_group, "gloo"),
    new_group=_called_nccl(dist.new_group),
)
_streams.append(Stream())
dist.Work.wait = _wait
torch._C._distributed_c10d._dump_nccl_trace_json = _dump
torch.version.cuda, torch.cuda.nccl.version = "13.0", lambda: (2, 28, 9)
