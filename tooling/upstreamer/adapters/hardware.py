"""What this machine has. Found without torch, so that a skipped validation installs nothing."""

import json
import os
import platform
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from upstreamer.base import process
from upstreamer.model.evidence import Hardware
from upstreamer.model.series import Device

DEVICE_NAMES: dict[Device, str] = {"cpu": "CPU", "cuda": "CUDA device", "neuron": "Neuron core"}


def describe() -> Hardware:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return Hardware(
        system=f"{platform.system()} {platform.machine()}",
        cpu=" ".join(model[1].split()) if model else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
    )


def accelerators(device: Device, env: dict[str, str]) -> list[str]:
    """A name for each device that a rank could take, where `env` adds to our environment."""
    if device == "cuda":
        return _gpus({**os.environ, **env}.get("CUDA_VISIBLE_DEVICES"))
    return _neuron_cores() if device == "neuron" else []


def counted(names: Iterable[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).items())


def shortage(device: Device, needed: int, found: int, finder: str = "the machine has") -> str:
    return f"needs {needed} {DEVICE_NAMES[device]}{'s' * (needed > 1)}; {finder} {found or 'none'}"


def _ask(*command: str) -> str:
    if shutil.which(command[0]) is None:
        return ""
    finished = process.run(command)
    return finished.text if finished.code == 0 else ""


def _gpus(visible: str | None) -> list[str]:
    names = _ask("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()
    if visible is None or not names:
        return names
    # CUDA stops reading the list at the first entry that names no device.
    entries = takewhile(
        lambda entry: (
            entry.startswith(("GPU-", "MIG-")) or (entry.isdecimal() and int(entry) < len(names))
        ),
        (entry.strip() for entry in visible.split(",")),
    )
    return [names[int(entry)] if entry.isdecimal() else names[0] for entry in entries]


def _neuron_cores() -> list[str]:
    try:
        devices = json.loads(_ask("neuron-ls", "--json-output"))
        return [DEVICE_NAMES["neuron"]] * sum(int(device["nc_count"]) for device in devices)
    except (ValueError, KeyError, TypeError):
        return []
