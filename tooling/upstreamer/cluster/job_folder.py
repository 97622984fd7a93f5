"""A job's folder on the shared disk: what is written for the nodes, and what they write back.

Files that are read while the job runs are made beforehand, since NFS is slow to show a new name.
"""

import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from upstreamer.base import files
from upstreamer.cluster.profile import Profile
from upstreamer.cluster.scheduler import Request, Scheduler
from upstreamer.evidence.wording import describe_exit
from upstreamer.harness.shared import messages
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.harness.shared.job import BOOT, Job
from upstreamer.harness.shared.messages import Tail
from upstreamer.harness.shared.reports import (
    PROGRESS,
    REPORTS,
    LauncherEnded,
    NodeLost,
    Progress,
    RankProgress,
    Report,
)
from upstreamer.validate.environments.interpreters import Interpreter

_STAGES, _JOB_LOG, _TASK_LOG, _SECRETS = "stages", "job.log", "srun.log", "secrets.json"
_SIGNALLED = {143: "was stopped by SIGTERM", 146: "was suspended or stopped"}


@dataclass(frozen=True)
class Task:
    """One validation of a job. The job runs its tasks one after the other."""

    job: Job
    python: Interpreter


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.workspace = path / "workspace"
        self.harness = path / "harness"
        self.log = path / _JOB_LOG

    def task(self, index: int) -> Path:
        return self.path / f"task-{index}"

    def write(
        self, name: str, profile: Profile, scheduler: Scheduler, tasks: Mapping[int, Task]
    ) -> Request:
        # The nodes may not see our installation, and it may be upgraded while the job waits.
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(BOOT).parent, self.harness, ignore=unwanted)
        accelerators: dict[str, int] = {}
        for index, task in tasks.items():
            (self.task(index) / "job.json").write_bytes(messages.encode(task.job))
            for file in (REPORTS, _TASK_LOG):
                (self.task(index) / file).touch()
            if kind := DEVICES[task.job.device].resource:
                accelerators[kind] = max(accelerators.get(kind, 0), task.job.layout[0])
        for file in (_STAGES, _JOB_LOG, _SECRETS):
            (self.path / file).touch()
        (script := self.path / "job.sh").write_text(self._script(profile, scheduler, tasks))
        layouts = [task.job.layout for task in tasks.values()]
        return Request(
            name,
            script,
            self.log,
            nodes=max(map(len, layouts)),
            cpus_per_node=max(layout[0] for layout in layouts) * profile.cpus_per_rank,
            accelerators_per_node=accelerators,
            partition=profile.partition,
            account=profile.account,
            time=profile.time,
            options=profile.options,
        )

    def _script(self, profile: Profile, scheduler: Scheduler, tasks: Mapping[int, Task]) -> str:
        stages = shlex.quote(str(self.path / _STAGES))
        lines = [
            "#!/bin/bash",
            f'upstreamer_note() {{ echo "$*" >> {stages}; }}',
            f"[ ! -s {stages} ] || exit 1  # a requeued job must not add to its first attempt",
            f"upstreamer_note hosts {scheduler.host_names} || exit 1",
            f"trap {shlex.quote(self._at_exit(profile, tasks))} EXIT",
        ]
        for number, line in enumerate(profile.setup, 1):
            lines += [f"upstreamer_note setup {number}", f"{{ :\n{line}\n}} || exit 1"]
        lines += ["upstreamer_note setup", "set +e"]
        for index, task in tasks.items():
            folder, boot = self.task(index), str(self.harness / "boot.py")
            agent = [task.python.executable, boot, "supervisor.agent:run", f"{folder}/job.json"]
            start = scheduler.on_each_node(
                [*agent, *scheduler.node_variables], len(task.job.layout), profile.srun_options
            )
            log = shlex.quote(str(folder / _TASK_LOG))
            lines += [f"{start} >> {log} 2>&1", f"upstreamer_note task-{index} $?"]
        return "\n".join(lines) + "\n"

    def _at_exit(self, profile: Profile, tasks: Mapping[int, Task]) -> str:
        """Set-up lines may export a secret and print it, and then fail before any agent starts."""
        python, boot = next(iter(tasks.values())).python.executable, self.harness / "boot.py"
        note = [python, str(boot), "supervisor.agent:note_secrets", str(self.path / _SECRETS)]
        steps = [f"{shlex.join(note)} 2>/dev/null || :"] if profile.setup else []
        return "; ".join([*steps, "upstreamer_note ended"])

    def secrets(self) -> list[Fingerprint]:
        """Of the script's variables, as it ended."""
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(_text(self.path / _SECRETS), type=list[Fingerprint])
        return []

    def remove(self) -> None:
        with suppress(OSError):  # NFS keeps a file that a node still has open
            files.remove_atomic(self.path)

    def stages(self) -> dict[str, str]:
        """How far the script has got."""
        return dict(line.partition(" ")[::2] for line in _text(self.path / _STAGES).splitlines())

    def reports(self, index: int) -> Tail:
        return Tail(self.task(index) / REPORTS)

    def progress(self, index: int) -> list[RankProgress]:
        with suppress(OSError, ValueError):
            return messages.load(Progress, str(self.task(index) / PROGRESS)).ranks
        return []

    def output(self, index: int) -> str:
        """What the set-up lines, the scheduler and the launcher printed."""
        return _text(self.log) + _text(self.task(index) / _TASK_LOG)

    def why_unfinished(
        self, index: int, scheduler: Scheduler, state: str | None, reports: list[Report]
    ) -> str | None:
        """What became of the job, if this task did not run to its end."""
        stages = self.stages()
        if (code := stages.get(f"task-{index}")) == "0":
            return None
        if ending := scheduler.interruption(state, self.output(index)):
            return ending if stages else f"{ending} before it started"
        if not stages and state:
            return "failed before it wrote anything: do the nodes see the shared folder?"
        if not stages:
            return f"never started, and {scheduler.name} no longer knows it"
        if number := stages.get("setup"):
            return ": ".join([f"failed in set-up line {number}", *_last_line(self.log)])
        if code is None:
            return "was killed, and left no word of why"
        if int(code) in _SIGNALLED:
            return _SIGNALLED[int(code)]
        for report in reports:
            if isinstance(report, NodeLost):
                return f"broke off, as {report.why}"
        codes = [r.code for r in reports if isinstance(r, LauncherEnded)] or [int(code)]
        said = _last_line(self.task(index) / _TASK_LOG)
        return ": ".join([f"broke off, as the launcher ended ({describe_exit(codes[0])})", *said])


def read_reports(tail: Tail) -> Iterator[Report]:
    """Up to the first damaged one, which a node that went down may leave."""
    with suppress(ValueError):
        for line in tail.lines():
            yield messages.decode(Report, line)


def _text(path: Path) -> str:
    with suppress(FileNotFoundError):
        return path.read_text(errors="replace")
    return ""


def _last_line(path: Path) -> list[str]:
    """srun's own last line only says that a task failed, so another is preferred."""
    lines = [line.strip()[:300] for line in _text(path).splitlines() if line.strip()]
    return ([line for line in lines if "Exited with exit code" not in line] or lines)[-1:]
