"""Runs the known faults on this machine, through the harness that runs validations."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from upstreamer import __version__
from upstreamer.base import files
from upstreamer.base.errors import InputError, UnavailableError, suggest
from upstreamer.base.locks import Say
from upstreamer.base.names import FORMAT
from upstreamer.evidence.run import SIDES
from upstreamer.harness.shared import credentials, reports
from upstreamer.harness.shared.devices import DEVICES, DeviceName, this_machine
from upstreamer.harness.shared.job import Job, SideJob
from upstreamer.redaction.redactor import Redactor
from upstreamer.upkeep.selftest.faults import FAULTS
from upstreamer.upkeep.selftest.recording import Recording, save
from upstreamer.validate import local
from upstreamer.validate.environments import interpreters
from upstreamer.validate.job import places
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs

PROGRAM = Path(__file__).with_name("program.py")
# Only the fault `sleep` must reach this limit. NCCL can be silent for long while it connects.
_STALL_SECONDS, _UNHURRIED_STALL_SECONDS = {"cpu": 12, "cuda": 30}, 90
_TIMEOUT_SECONDS = 300


@dataclasses.dataclass(frozen=True)
class SelfTest:
    ranks: int
    device: DeviceName = "cpu"
    python: str | None = None
    launcher: str | None = None
    only: Sequence[str] = ()  # the faults to run, if not all
    save_to: Path | None = None


def record(test: SelfTest, say: Say) -> Recording:
    """Run each fault, and then the same program without it."""
    names, device = _chosen_faults(test), DEVICES[test.device]
    if test.save_to:
        _check_writable(test.save_to)
    given, shortage = device.take(test.ranks, {})
    if shortage:
        raise _too_few(shortage)
    python = interpreters.choose(test.python, Needs(), say)
    if python.torch is None:
        raise UnavailableError(
            f"{python.executable} has no torch", "Name an interpreter that has it, with --python."
        )
    hosts: list[reports.HostReport] = []
    sides: list[reports.SideReport] = []

    def on_report(report: reports.Report) -> None:
        if isinstance(report, reports.HostReport):
            hosts.append(report)
        elif isinstance(report, reports.Starting) and report.side == "before":
            say(f"self-test: {names[report.pair]} ({report.pair + 1} of {len(names)})")
        elif isinstance(report, reports.SideReport):
            texts = [Path(log).read_bytes().decode(errors="replace") for log in report.logs]
            sides.append(dataclasses.replace(report, logs=texts))

    with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
        job = _lay_out(test, names, Path(folder).resolve())
        device.bind(job, given)
        failure = local.launch(job, python, on_report)
    if not hosts:
        raise UnavailableError(f"torch {python.torch} cannot start ranks: {failure}")
    models, versions = hosts[0].accelerators, hosts[0].versions
    if device.torch_decides and len(models) < test.ranks:
        finder = f"torch {versions['torch']} can use"
        raise _too_few(device.shortage(test.ranks, len(models), finder))

    driver = {"driver": given[0].driver} if given and given[0].driver else {}
    recording = Recording(
        format=FORMAT,
        device=test.device,
        ranks=test.ranks,
        launcher=job.launcher,
        hardware=dataclasses.replace(this_machine(), accelerators=tuple(models)),
        versions={"upstreamer": __version__, **versions, **driver},
        faults=names,
        sides=sides,
        failure=failure if len(sides) < len(SIDES) * len(names) else "",
    )
    if test.save_to:
        aliases = {**places(job, python, Cache(say)), job.folder: "<scratch>"}
        secrets = credentials.values_in_variables(os.environ)
        save(recording, test.save_to, Redactor(aliases, secrets))
    return recording


def _chosen_faults(test: SelfTest) -> list[str]:
    faults = FAULTS[test.device]
    known = [name for name, fault in faults.items() if test.ranks >= fault.fewest_ranks]
    for name in test.only:
        if name not in known:
            raise InputError(
                f"there is no fault {name!r} for {test.ranks} ranks on {test.device}",
                suggest(name, known, "Faults"),
            )
    chosen = list(dict.fromkeys(test.only)) or known
    return chosen if chosen[1:] else chosen * 2  # no verdict rests on one failure


def _check_writable(path: Path) -> None:
    """Before the ranks run, and not minutes later."""
    if not path.parent.is_dir():
        raise InputError(f"cannot save to {path}: there is no folder {path.parent}")
    with files.scratch(path.parent):
        pass


def _too_few(shortage: str) -> UnavailableError:
    return UnavailableError(
        f"the self-test {shortage}",
        "Each rank needs a GPU of its own, and --python a torch that is built for them.",
    )


def _lay_out(test: SelfTest, names: list[str], folder: Path) -> Job:
    """The program, and a library that is broken before and fixed after."""
    (workspace := folder / "workspace").mkdir()
    script = shutil.copyfile(PROGRAM, workspace / "faults.py")
    sides = []
    for name in SIDES:
        (tree := folder / name).mkdir()
        (tree / "toy.py").write_text(f"FIXED = {name == 'after'}\n")
        sides.append(SideJob(name, str(tree), [str(tree)]))
    return Job(
        program="script",
        argv=[str(script)],
        named=[script.name],
        env={"FAULTS": " ".join(names), "FAULTS_DEVICE": test.device},
        layout=[test.ranks],
        once=False,
        device=test.device,
        launcher=test.launcher or DEVICES[test.device].launcher,
        preload=["torch._dynamo"] if "backward" in names else [],  # DDP imports it
        sides=sides,
        seeds=list(range(len(names))),
        control=False,
        own_hash_seed="PYTHONHASHSEED" in os.environ,
        timeout=_TIMEOUT_SECONDS,
        stall=_STALL_SECONDS[test.device] if "sleep" in names else _UNHURRIED_STALL_SECONDS,
        end_deadlocks=True,
        figures={},
        fails_with=None,
        packages=["toy"],
        changed=["toy.py"],
        workspace=str(workspace),
        original=str(workspace),
        not_inputs=[],
        folder=str(folder),
        scratch=str(folder),
    )
