"""The entry point: the list of commands, signals, and turning every ending into an exit code."""

import gc
import importlib
import io
import keyword
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from upstreamer import __version__
from upstreamer.base.errors import (
    EXPECTED_ERRORS,
    Exit,
    InterruptedCommandError,
    UnknownSeriesError,
    UpstreamerError,
    UsageError,
    explained,
)
from upstreamer.cli.shared.group import Group
from upstreamer.cli.shared.options import COMMON_OPTIONS
from upstreamer.cli.shared.session import Interrupted, Session

# In the order of use. `--help` prints these summaries, so that it need not import every feature.
COMMANDS = {
    "prove": "Go from a branch or a pull request to a proven series.",
    "init": "Make a workspace in this folder.",
    "add": "Register an upstream.",
    "new": "Start the series UPSTREAM/NAME on an exact pin.",
    "import": "Append patches to a series.",
    "apply": "Give a git checkout with one commit per patch.",
    "export": "Write the checkout's commits back as patch files.",
    "diff": "Show a range-diff against the last committed version.",
    "guard": "Add a guard: torchtitan's trainer must give the same loss.",
    "try": "Run one side on the working files; store nothing.",
    "shell": "Open a shell in a side's tree and environment.",
    "validate": "Run the validations before and after; store evidence.",
    "describe": "Render the PR description from current evidence.",
    "run": "The main job: apply, validate, describe.",
    "collect": "Store and judge the results of jobs sent with --on.",
    "rebase": "Move the pin, and retire what upstream has taken.",
    "backport": "Make a linked copy of a series on another branch or release.",
    "combine": "Put several series on one base, as a wheel or a branch.",
    "retire": "Take a series out of the active set. Its files stay.",
    "bisect": "Find the upstream change, or the torch, that ended or began the failure.",
    "ablate": "Find which hunks the proof needs, and which it does not.",
    "publish": "Push to your fork, and open or update the pull request.",
    "status": "Show each series' pin, state, last verdicts and pull request.",
    "report": "Write where every series stands, as HTML, Markdown and JUnit.",
    "evidence": "List, move and prune recorded runs.",
    "fetch": "Download all that validating needs, for use offline.",
    "doctor": "Check this machine and the workspace's files, offline.",
    "clean": "Remove what can be rebuilt.",
    "completion": "Print the script that completes commands, options and series.",
}
_CLEAN_UP_SECONDS = 20


def load_command(name: str) -> click.Command:
    """The function `NAME_command` of the module `cli/NAME.py`."""
    module = f"{name}_" if keyword.iskeyword(name) else name
    loaded: click.Command = getattr(
        importlib.import_module(f"upstreamer.cli.{module}"), f"{name}_command"
    )
    return loaded


@click.group(
    cls=Group,
    load=load_command,
    commands=[click.Command(name, help=summary) for name, summary in COMMANDS.items()],
    params=list(COMMON_OPTIONS),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="upstreamer")
def upstreamer() -> None:
    """Keep fixes as patches against a pinned upstream, and prove them on real ranks.

    Exit codes: 0 good; 1 a verdict or check is negative; 2 bad usage or input; 3 conflict;
    4 something outside is missing (network, program or hardware).
    """


def main(arguments: Sequence[str]) -> int:
    # Looked for by hand, so that an error in the other arguments is reported as JSON too.
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    session = Session(as_json="--json" in options)
    try:
        upstreamer.main(list(arguments), "upstreamer", standalone_mode=False, obj=session)
    except click.exceptions.NoArgsIsHelpError as error:
        session.say(error.format_message())
        return error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "upstreamer"
        session.fail(UsageError(error.format_message(), f"See `{command} --help`."))
    except UnknownSeriesError as unknown:
        for name, cause in unknown.errors.items():
            session.fail(cause, name)
    except EXPECTED_ERRORS as error:
        session.fail(explained(error), session.about)
    except Interrupted as interrupted:
        name = signal.Signals(interrupted.number).name
        session.fail(InterruptedCommandError(f"stopped by {name}"))
        session.finish()
        return 128 + interrupted.number
    except Exception as error:
        session.say(traceback.format_exc())
        session.fail(UpstreamerError(f"internal error: {error!r}", "This is a bug in upstreamer."))
    return session.finish()


def entry() -> NoReturn:
    gc.set_threshold(100_000)  # loading modules and records makes many objects, and no garbage
    _raise_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # the locale may be ASCII or Latin-1
    try:
        sys.exit(main(sys.argv[1:]))
    except OSError as error:  # the output itself cannot be written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # as under `| head`
            sys.exit(128 + signal.SIGPIPE)
        click.echo(f"error: cannot write the output: {error.strerror}", err=True)
        sys.exit(Exit.UNAVAILABLE)
    finally:
        gc.freeze()  # or Python would search all objects for garbage as it exits


def _raise_on_signals() -> None:
    ignore_until = 0.0

    def interrupt(number: int, _frame: object) -> None:
        nonlocal ignore_until
        if time.monotonic() > ignore_until:  # a second Ctrl-C must not cut the clean-up short
            ignore_until = time.monotonic() + _CLEAN_UP_SECONDS
            raise Interrupted(number)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, interrupt)
