"""The command line's entry: signals, and turning every ending into output and an exit code."""

import gc
import io
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from upstreamer import __version__
from upstreamer.cli import (
    cluster_commands,
    completion,
    evidence_commands,
    fetch_command,
    import_command,
    publish_commands,
    rebase_command,
    report_command,
    search_commands,
    series_commands,
    status_command,
    validation_commands,
    workspace_commands,
)
from upstreamer.cli.group import Commands
from upstreamer.cli.options import common_options
from upstreamer.cli.session import Interrupted, Session
from upstreamer.model.errors import Exit, UpstreamerError, UsageError, from_os_error

_CLEAN_UP_SECONDS = 20


class InterruptedCommandError(UpstreamerError):
    kind = "interrupted"


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="upstreamer")
@common_options
def upstreamer() -> None:
    """Keep fixes as patches against a pinned upstream, and prove them on real ranks.

    Exit codes: 0 good; 1 a verdict or check is negative; 2 bad usage or input; 3 conflict;
    4 something outside is missing (network, program or hardware).
    """


for _command in (
    workspace_commands.init,
    workspace_commands.add,
    series_commands.new,
    import_command.import_,
    series_commands.apply,
    series_commands.export,
    series_commands.diff,
    validation_commands.validate,
    publish_commands.describe,
    validation_commands.run,
    cluster_commands.collect,
    rebase_command.rebase,
    rebase_command.retire,
    search_commands.bisect,
    search_commands.ablate,
    publish_commands.publish,
    status_command.status,
    report_command.report,
    evidence_commands.evidence,
    fetch_command.fetch,
    workspace_commands.doctor,
    workspace_commands.clean,
    completion.completion,
):
    upstreamer.add_command(_command)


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
    except UpstreamerError as error:
        session.fail(error)
    except OSError as error:
        session.fail(from_os_error(error))
    except Interrupted as interrupted:
        session.fail(
            InterruptedCommandError(f"stopped by {signal.Signals(interrupted.number).name}")
        )
        session.finish()
        return 128 + interrupted.number
    except Exception as error:
        session.say(traceback.format_exc())
        session.fail(UpstreamerError(f"internal error: {error!r}", "This is a bug in upstreamer."))
    return session.finish()


def entry() -> NoReturn:
    gc.set_threshold(100_000)  # loading modules and records makes many objects, and no garbage
    # A signal that is ignored stays so, as under nohup.
    stopping = [signal.SIGINT, signal.SIGTERM]
    stopping += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    deaf_until = 0.0

    def interrupt(number: int, _frame: object) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until:  # a second Ctrl-C must not cut the clean-up short
            deaf_until = time.monotonic() + _CLEAN_UP_SECONDS
            raise Interrupted(number)

    for each in stopping:
        signal.signal(each, interrupt)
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
        gc.freeze()  # or Python would search them all again as it exits
