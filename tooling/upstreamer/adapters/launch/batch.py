"""A job's folder on the shared disk: what is written for the nodes, and what they write back.

Files that are read while the job runs are made beforehand, since NFS is slow to show a new name.
"""

import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from upstreamer.adapters.launch import slurm
from upstreamer.adapters.launch.reports import Failure, Lost, Progress, RankProgress, Report
from upstreamer.harness.protocol import BOOT, PROGRESS, REPORTS, Job
from upstreamer.model.cluster import Profile
from upstreamer.model.wording import describe_exit

_STAGES, _JOB_LOG, _STEP_LOG = "stages", "job.log", "srun.log"
_LINGER_SECONDS = 20  # for the other nodes' agents, after one has ended
_SIGNALLED = {143: "was stopped by SIGTERM", 146: "was suspended or stopped"}


@dataclass(frozen=True)
class Step:
    job: Job
    python: str


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.workspace = path / "workspace"
        self.harness = path / "harness"
        self.log = path / _JOB_LOG

    def task(self, index: int) -> Path:
        return self.path / f"task-{index}"

    def write(self, name: str, profile: Profile, steps: Mapping[int, Step]) -> list[str]:
        """Returns sbatch's arguments."""
        # The nodes may not see our installation, and it may be upgraded while the job waits.
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(BOOT).parent, self.harness, ignore=unwanted)
        for index, step in steps.items():
            (self.task(index) / "job.json").write_bytes(msgspec.json.encode(step.job))
            for each in (REPORTS, _STEP_LOG):
                (self.task(index) / each).touch()
        for each in (_STAGES, _JOB_LOG):
            (self.path / each).touch()
        (script := self.path / "job.sh").write_text(self._script(profile, steps))
        return [*self._options(name, profile, [step.job for step in steps.values()]), str(script)]

    def _options(self, name: str, profile: Profile, jobs: list[Job]) -> list[str]:
        gpus = max((job["layout"][0] for job in jobs if job["device"] == "cuda"), default=0)
        # The profile's options come after these, and so can ask for more.
        asked = {
            "partition": profile.partition,
            "account": profile.account,
            "time": profile.time,
            "cpus-per-task": max(job["layout"][0] for job in jobs) * profile.cpus_per_rank,
            "gres": gpus and f"gpu:{gpus}",
            "export": "ALL",
        }
        return [
            *(f"--{key}={value}" for key, value in asked.items() if value),
            *profile.options,
            f"--job-name={name}",
            f"--nodes={max(len(job['layout']) for job in jobs)}",
            "--ntasks-per-node=1",
            "--no-requeue",
            f"--chdir={self.path}",
            f"--output={str(self.log).replace('%', '%%')}",
            "--open-mode=append",
        ]

    def _script(self, profile: Profile, steps: Mapping[int, Step]) -> str:
        stages = shlex.quote(str(self.path / _STAGES))
        lines = [
            "#!/bin/bash",
            f'upstreamer_note() {{ echo "$*" >> {stages}; }}',
            f"[ ! -s {stages} ] || exit 1  # a requeued job must not add to its first attempt",
            'upstreamer_note hosts "$SLURM_JOB_NODELIST" $(scontrol show hostnames) || exit 1',
            "trap 'upstreamer_note ended' EXIT",
        ]
        for number, line in enumerate(profile.setup, 1):
            lines += [f"upstreamer_note setup {number}", f"{{ :\n{line}\n}} || exit 1"]
        lines += ["upstreamer_note setup", "set +e"]
        for index, step in steps.items():
            nodes, task = len(step.job["layout"]), self.task(index)
            options = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
            options += ["--export=ALL", "--kill-on-bad-exit=0", f"--wait={_LINGER_SECONDS}"]
            agent = [step.python, str(self.harness / "boot.py"), "agent", str(task / "job.json")]
            lines += [
                # Not every version of srun takes this from the allocation.
                'srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" '
                f"{shlex.join([*options, *agent])} >> {shlex.quote(str(task / _STEP_LOG))} 2>&1",
                f"upstreamer_note task-{index} $?",
            ]
        return "\n".join(lines) + "\n"

    def stages(self) -> dict[str, str]:
        """How far the script has got."""
        return dict(line.partition(" ")[::2] for line in _text(self.path / _STAGES).splitlines())

    def reports(self, index: int) -> "Tail":
        return Tail(self.task(index) / REPORTS)

    def progress(self, index: int) -> list[RankProgress]:
        with suppress(OSError, msgspec.DecodeError):
            data = (self.task(index) / PROGRESS).read_bytes()
            return msgspec.json.decode(data, type=Progress).ranks
        return []

    def output(self, index: int) -> str:
        """What the set-up lines, Slurm and the launcher printed."""
        return _text(self.log) + _text(self.task(index) / _STEP_LOG)

    def why_unfinished(self, index: int, state: str | None, reports: list[Report]) -> str | None:
        """What became of the job, if this task did not run to its end. `state` is Slurm's."""
        stages = self.stages()
        if (code := stages.get(f"task-{index}")) == "0":
            return None
        logged = slurm.state_in(self.output(index))
        if ending := slurm.ENDINGS.get(state or "") or slurm.ENDINGS.get(logged or ""):
            return ending if stages else f"{ending} before it started"
        if not stages and state:
            return "failed before it wrote anything: do the nodes see the shared folder?"
        if not stages:
            return "never started, and Slurm no longer knows it"
        if number := stages.get("setup"):
            return ": ".join([f"failed in set-up line {number}", *_last_line(self.log)])
        if code is None:
            return "was killed, and left no word of why"
        if int(code) in _SIGNALLED:
            return _SIGNALLED[int(code)]
        for report in reports:
            if isinstance(report, Lost):
                return f"broke off, as {report.why}"
        codes = [each.code for each in reports if isinstance(each, Failure)] or [int(code)]
        said = _last_line(self.task(index) / _STEP_LOG)
        return ": ".join([f"broke off, as the launcher ended ({describe_exit(codes[0])})", *said])


class Tail:
    """The whole lines that a file has gained."""

    def __init__(self, path: Path) -> None:
        self._path, self._read = path, 0

    def lines(self) -> list[bytes]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
            self._read += sum(map(len, lines))
            return lines
        return []


def _text(path: Path) -> str:
    with suppress(FileNotFoundError):
        return path.read_text(errors="replace")
    return ""


def _last_line(path: Path) -> list[str]:
    """srun's own last line only says that a task failed, so another is preferred."""
    lines = [line.strip()[:300] for line in _text(path).splitlines() if line.strip()]
    return ([line for line in lines if "Exited with exit code" not in line] or lines)[-1:]
