"""Runs a shell or a command in a side's tree, with the interpreter and variables of its ranks."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base import process
from upstreamer.base.errors import UnavailableError
from upstreamer.editloop.side import Choice, ReadySide, made_ready
from upstreamer.harness.shared import variables
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.harness.shared.job import BOOT
from upstreamer.validate.environments import layers
from upstreamer.validate.job import command_line
from upstreamer.validate.native_parts import BuildError
from upstreamer.validate.runner import RunOptions
from upstreamer.workspace.context import Context


@dataclass(frozen=True)
class Visited:
    exit_code: int
    edits: Path | None  # where the files went that were changed in the tree


def visit(
    context: Context, choice: Choice, options: RunOptions, command: Sequence[str], *, stdout: int
) -> Visited:
    """With no command, the user's shell runs. `stdout` is the descriptor that it writes to."""
    try:
        with made_ready(context, choice, options, saves_new=True) as ready:
            environment = _throwaway_environment(ready)
            env = _variables(ready, environment)
            if not command:
                context.say(f"the validation runs: {shlex.join(_as_typed(ready))}")
                context.say("you are in a copy: edits are saved as a patch when you leave")
            program = command or [os.environ.get("SHELL") or "/bin/sh"]
            code = process.run_attached(program, env=env, cwd=ready.kept.root, stdout=stdout)
            if names := sorted(path.stem for path in environment.glob("lib/*/*/*.dist-info")):
                context.say(f"note: {', '.join(names)} is gone again; add it to `requirements`")
    except BuildError as error:
        raise UnavailableError(str(error)) from None
    return Visited(code, ready.kept.saved)


def _throwaway_environment(ready: ReadySide) -> Path:
    """It sees the ranks' packages, and takes whatever pip installs, so the cache stays as it is."""
    folder = Path(ready.prepared.job.folder, "environment")
    layers.create(folder, ready.python)
    command = [str(folder / "bin/python"), BOOT, "shared.probe:adopt", *ready.python.sites]
    if (finished := process.run(command)).code != 0:
        raise UnavailableError(f"cannot make the shell's environment: {finished.complaint}")
    return folder


def _variables(ready: ReadySide, environment: Path) -> dict[str, str]:
    job, validation = ready.prepared.job, ready.validation
    device, (side,) = DEVICES[validation.device], job.sides
    device.bind(job, device.take(validation.ranks, validation.env)[0])
    env = variables.before_torch(job, variables.from_command())
    return {
        **env,
        "PATH": os.pathsep.join(
            [str(environment / "bin"), job.env.get("PATH", ready.python.search_path)]
        ),
        "VIRTUAL_ENV": str(environment),
        "PYTHONPATH": os.pathsep.join(filter(None, [*side.import_path, env.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PWD": side.tree,
        **variables.git_confined_to(side.tree),
        "UPSTREAMER_SIDE": side.name,
    }


def _as_typed(ready: ReadySide) -> list[str]:
    """The validation's program, in the words of plain tools."""
    job, validation = ready.prepared.job, ready.validation
    words = list(command_line(job, ready.python)[-len(validation.arguments) :])
    if validation.once:
        return [*{"script": ["python"], "pytest": ["pytest"]}.get(job.program, []), *words]
    how = {"pytest": ["-m", "pytest"], "command": ["--no-python"]}.get(job.program, [])
    return ["torchrun", "--standalone", f"--nproc-per-node={validation.ranks}", *how, *words]
