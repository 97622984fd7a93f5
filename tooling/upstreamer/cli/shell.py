from typing import Any

from upstreamer.cli.shared.one_side import chosen_side, passing_on, side_options
from upstreamer.cli.shared.run_options import environment_options
from upstreamer.cli.shared.session import Session
from upstreamer.editloop.shell import visit


@passing_on("COMMAND")
@side_options
@environment_options
def shell_command(session: Session, passed: tuple[str, ...], **given: Any) -> None:
    """Open a shell in a side's tree and environment.

    The tree is a copy of what `try` would run. Files that you change there are saved as a patch.
    With a COMMAND, that runs in place of the shell, and its exit code is returned.
    """
    with chosen_side(session, **given) as (choice, options):
        stdout = 2 if session.as_json else 1
        visited = visit(session.context, choice, options, passed, stdout=stdout)
    fields = {
        "validation": choice.validation.name,
        "side": choice.side,
        "source": choice.source,
        "exit_code": visited.exit_code,
        "edits": visited.edits,
    }
    session.add_row(choice.series.name, fields)
    session.passed_on_code = visited.exit_code
