"""The processor and the accelerators of the machine that runs this, found without torch."""

import json
import os
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .protocol import Job, own_processes

DEVICE_NAMES = {"cpu": "CPU", "cuda": "CUDA device", "neuron": "Neuron core"}
VISIBLE_GPUS, VISIBLE_CORES = "CUDA_VISIBLE_DEVICES", "NEURON_RT_VISIBLE_CORES"
_NEURON_DRIVER = Path("/sys/module/neuron/version")


@dataclass(frozen=True)
class Accelerator:
    id: str  # as the variable that makes it visible names it
    model: str
    driver: str


def machine() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": " ".join(model[1].split()) if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
    }


def accelerators(device: str, env: Mapping[str, str]) -> list[Accelerator]:
    """Those that a rank could take, where `env` adds to our environment."""
    env = {**os.environ, **env}
    if device == "cuda":
        return _gpus(env.get(VISIBLE_GPUS))
    return _neuron_cores(env.get(VISIBLE_CORES)) if device == "neuron" else []


def _binding(
    device: str, given: Sequence[Accelerator], processes: int
) -> tuple[dict[str, str], list[dict[str, str]]]:
    """The variables for all processes, and for each, that confine them to these devices.

    Every rank sees all of the GPUs, since programs call `set_device(LOCAL_RANK)`. On the CPU it
    sees none, which makes sure that what is recorded as a CPU run is one.
    """
    ids = [each.id for each in given]
    if device != "neuron":
        return {VISIBLE_GPUS: ",".join(ids)}, [{}] * processes
    own = [{VISIBLE_CORES: each} for each in ids] if processes > 1 else [{}]
    return {VISIBLE_CORES: ",".join(ids)}, own


def bind(job: Job, given: Sequence[Accelerator]) -> None:
    """Confine the processes of the job's node to these devices."""
    own = own_processes(job)
    shared, job["rank_env"][own.start : own.stop] = _binding(job["device"], given, len(own))
    job["env"].update(shared)


def shortage(device: str, needed: int, found: int, finder: str = "the machine has") -> str:
    return f"needs {needed} {DEVICE_NAMES[device]}{'s' * (needed > 1)}; {finder} {found or 'none'}"


def why_too_few(device: str, needed: int, env: Mapping[str, str]) -> str:
    usable = accelerators(device, env)
    every = _gpus(None) if device == "cuda" else _neuron_cores(None)
    if len(every) <= len(usable):
        return shortage(device, needed, len(usable))
    variable = VISIBLE_GPUS if device == "cuda" else VISIBLE_CORES
    return shortage(
        device, needed, len(usable), f"of the machine's {len(every)}, {variable} leaves"
    )


def _ask(*command: str) -> str:
    """The output of a program, if that is there and works."""
    read, write = os.pipe()
    actions = [
        (os.POSIX_SPAWN_DUP2, write, 1),
        *((os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_RDWR, 0) for each in (0, 2)),
    ]
    with open(read, errors="replace") as output:
        try:
            pid = os.posix_spawnp(command[0], command, os.environ, file_actions=actions)
        except OSError:
            return ""
        finally:
            os.close(write)
        text = output.read()
    return "" if os.waitpid(pid, 0)[1] else text.strip()


def _gpus(visible: str | None) -> list[Accelerator]:
    listing = _ask("nvidia-smi", "--query-gpu=name,driver_version,uuid", "--format=csv,noheader")
    rows = [[*map(str.strip, line.split(",")), "", ""] for line in listing.splitlines()]
    if visible is None:
        return [Accelerator(str(index), row[0], row[1]) for index, row in enumerate(rows)]
    found: list[Accelerator] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.isdecimal():
            named = rows[int(entry) :][:1]
        elif entry.startswith("MIG-"):  # a slice of some GPU, which this listing leaves out
            named = rows[:1]
        else:
            named = [row for row in rows if entry.startswith("GPU-") and row[2].startswith(entry)]
        if len(named) != 1:
            break  # CUDA stops reading the list at the first entry that names no device
        if any(each.id == entry for each in found):
            return []  # and refuses one that names a device twice
        found.append(Accelerator(entry, named[0][0], named[0][1]))
    return found


def _neuron_cores(visible: str | None) -> list[Accelerator]:
    try:
        models = [
            DEVICE_NAMES["neuron"] + (f" ({kind})" if (kind := each.get("instance_type")) else "")
            for each in json.loads(_ask("neuron-ls", "--json-output"))
            for _ in range(int(each["nc_count"]))
        ]
        every = range(len(models))
        ends = [list(map(int, part.split("-"))) for part in visible.split(",")] if visible else []
        chosen = [core for each in ends for core in every[each[0] : each[-1] + 1]]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
    driver = _NEURON_DRIVER.read_text().strip() if _NEURON_DRIVER.is_file() else ""
    cores = dict.fromkeys(chosen if visible else every)
    return [Accelerator(str(core), models[core], driver) for core in cores]
