"""The table of devices: what each is called, how it is found, and how ranks are bound to it.

To add a device, add its class to `DEVICES`, and to the cluster profile the key that it names.
Devices are found without torch, so that a skipped validation installs nothing.
"""

import contextlib
import glob
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from . import rocm, trace
from .credentials import without_forge_tokens
from .job import Job
from .messages import Message

DeviceName = Literal["cpu", "cuda", "neuron"]


class Accelerator(Message):
    id: str  # as the device's variable names it
    model: str
    driver: str


class Hardware(Message):
    """Evidence stores this: add fields with defaults."""

    system: str
    cpu: str
    cores: int
    accelerators: tuple[str, ...] = ()  # only those that the ranks were given


class Device:
    label: str  # "2 ranks on LABEL"
    unit: str  # "needs 2 UNITs"
    check: str  # "the CHECK check did not run"
    hardware: str  # "nothing was run on HARDWARE"
    words: str  # a regex for what a pull request's template calls it
    variable: str  # lists the accelerators that a process may use
    is_accelerator = True
    launcher: Literal["fork", "torchrun"] = "torchrun"  # no accelerator has been tried with fork
    one_for_each_rank = False  # if not, `variable` gives each rank all of its node's
    torch_decides = False  # which accelerators there are, and not `find`
    libraries: tuple[str, ...] = ()  # whose versions `ask_torch` gives
    profile_key: str | None = None  # how many accelerators a cluster's node has
    resource: str | None = None  # what a scheduler calls them, if they can be asked for

    def find(self, env: Mapping[str, str]) -> list[Accelerator]:
        """The machine's accelerators that these variables leave."""
        raise NotImplementedError

    @property
    def variables(self) -> tuple[str, ...]:
        """All that can hide some of this machine's accelerators."""
        return (self.variable,)

    def is_in_use(self) -> bool:
        """Whether this process has begun to use an accelerator."""
        raise NotImplementedError

    def ask_torch(self, torch: Any, ranks: int) -> tuple[list[str], dict[str, str]]:
        """The models that so many ranks would use, and the versions of `libraries`."""
        return [], {}

    def take(self, needed: int, env: Mapping[str, str]) -> tuple[list[Accelerator], str | None]:
        """Up to so many accelerators, and what is lacking. `env` adds to our environment."""
        usable = self.find(env := {**os.environ, **env})
        if len(usable) >= needed or not self.is_accelerator:
            return usable[:needed], None
        total, finder = len(self.find({})), "the machine has"
        if total > len(usable):
            hiding = " with ".join(name for name in self.variables if name in env)
            finder = f"of the machine's {total}, {hiding} leaves"
        return usable, self.shortage(needed, len(usable), finder)

    def label_with(self, versions: Mapping[str, str]) -> str:
        """What a run that recorded these versions ran on. A ROCm torch calls its GPUs `cuda`."""
        return "ROCm" if self.is_accelerator and "rocm" in versions else self.label

    def shortage(self, needed: int, count: int, finder: str) -> str:
        return f"needs {needed} {self.unit}{'s' * (needed > 1)}; {finder} {count or 'none'}"

    def bind(self, job: Job, given: Iterable[Accelerator]) -> None:
        """Confine the processes of the job's node to these accelerators."""
        job.env[self.variable] = ",".join(accelerator.id for accelerator in given)


class _Cpu(Device):
    label = unit = check = hardware = "CPU"
    words = r"\blocal|\bcpu|\b(no|without)\b"
    variable = "CUDA_VISIBLE_DEVICES"  # left empty, so that what is recorded as a CPU run is one
    is_accelerator = False
    launcher = "fork"

    def find(self, env: Mapping[str, str]) -> list[Accelerator]:
        return []

    def is_in_use(self) -> bool:
        return False

    def bind(self, job: Job, given: Iterable[Accelerator]) -> None:
        job.env.update(dict.fromkeys(DEVICES["cuda"].variables, ""))


class _Cuda(Device):
    """NVIDIA's GPUs, or on a machine with none, AMD's."""

    label, unit, check, hardware = "CUDA", "CUDA device", "GPU", "a GPU"
    words = "gpu|cuda"
    variable = "CUDA_VISIBLE_DEVICES"
    torch_decides = True
    libraries = ("CUDA", "NCCL", "ROCm", "RCCL")
    profile_key, resource = "gpus_per_node", "gpu"

    @property
    def variables(self) -> tuple[str, ...]:
        return rocm.VARIABLES if rocm.installed() else (self.variable,)

    def find(self, env: Mapping[str, str]) -> list[Accelerator]:
        text = _output(
            "nvidia-smi", "--query-gpu=name,driver_version,uuid", "--format=csv,noheader"
        )
        rows = [[*map(str.strip, line.split(",")), "", ""] for line in text.splitlines()]
        if not rows:
            return [Accelerator(str(n), gpu.model, "") for n, gpu in rocm.visible(env).items()]
        if (visible := env.get(self.variable)) is None:
            return [Accelerator(str(index), row[0], row[1]) for index, row in enumerate(rows)]
        gpus: list[Accelerator] = []
        for entry in map(str.strip, visible.split(",")):
            if entry.isdecimal():
                named = rows[int(entry) :][:1]
            elif entry.startswith("MIG-"):  # a slice of some GPU, which the listing leaves out
                named = rows[:1]
            else:
                named = [row for row in rows if entry[:4] == "GPU-" and row[2].startswith(entry)]
            if len(named) != 1:
                break  # CUDA stops reading the list at the first entry that names no device
            if any(gpu.id == entry for gpu in gpus):
                return []  # and refuses a list that names a device twice
            gpus.append(Accelerator(entry, named[0][0], named[0][1]))
        return gpus

    def bind(self, job: Job, given: Iterable[Accelerator]) -> None:
        super().bind(job, given)
        # Beside either of ROCm's own variables, torch pays no heed to CUDA's.
        if rocm.installed() and {rocm.ROCR, rocm.HIP} & {*os.environ, *job.env}:
            job.env[rocm.HIP] = job.env[self.variable]

    def is_in_use(self) -> bool:
        return bool(getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)())

    def ask_torch(self, torch: Any, ranks: int) -> tuple[list[str], dict[str, str]]:
        if not torch.cuda.is_available():
            return [], {}
        if hip := torch.version.hip:
            versions, library = {"rocm": str(getattr(torch.version, "rocm", None) or hip)}, "rccl"
        else:
            versions, library = {"cuda": str(torch.version.cuda)}, "nccl"
        with contextlib.suppress(AttributeError, RuntimeError):  # a build without NCCL
            versions[library] = ".".join(map(str, torch.cuda.nccl.version()))
        count = min(torch.cuda.device_count(), ranks)
        return [torch.cuda.get_device_name(index) for index in range(count)], versions


class _Neuron(Device):
    label, unit, check, hardware = "Neuron", "Neuron core", "Neuron", "Neuron hardware"
    words = "neuron|trainium"
    variable = "NEURON_RT_VISIBLE_CORES"
    one_for_each_rank = True
    profile_key = "neuron_cores_per_node"

    def find(self, env: Mapping[str, str]) -> list[Accelerator]:
        program = shutil.which("neuron-ls") or "/opt/aws/neuron/bin/neuron-ls"
        try:
            models = [
                self.unit + (f" ({kind})" if (kind := chip.get("instance_type")) else "")
                for chip in json.loads(_output(program, "--json-output"))
                for _ in range(int(chip["nc_count"]))
            ]
            cores = list(range(len(models)))
            if visible := env.get(self.variable):
                ranges = [list(map(int, part.split("-"))) for part in visible.split(",")]
                cores = [core for ends in ranges for core in cores[ends[0] : ends[-1] + 1]]
        except (ValueError, KeyError, TypeError, AttributeError):
            return []
        version = Path("/sys/module/neuron/version")
        driver = version.read_text().strip() if version.is_file() else ""
        return [Accelerator(str(core), models[core], driver) for core in dict.fromkeys(cores)]

    def is_in_use(self) -> bool:
        opened = map(os.path.realpath, glob.glob("/proc/self/fd/*"))
        return any(path.startswith("/dev/neuron") for path in opened)


DEVICES: dict[str, Device] = {"cpu": _Cpu(), "cuda": _Cuda(), "neuron": _Neuron()}


def this_machine(given: Iterable[Accelerator] = ()) -> Hardware:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return Hardware(
        system=f"{platform.system()} {platform.machine()}",
        cpu=" ".join(model[1].split()) if model else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        accelerators=tuple(accelerator.model for accelerator in given),
    )


def count_models(models: Iterable[str]) -> str:
    return ", ".join(f"{count} x {model}" for model, count in Counter(models).items())


def _output(*command: str) -> str:
    """What a program prints, or nothing if it is missing or fails."""
    env = without_forge_tokens(os.environ)
    with trace.timed("process", command) as ending:
        try:
            done = subprocess.run(command, input=b"", capture_output=True, env=env, check=False)
        except OSError as error:
            ending.text = str(error)
            return ""
        ending.text = f"exit code {done.returncode}"
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()
