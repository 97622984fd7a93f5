import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from upstreamer.cli.shared.options import command
from upstreamer.cli.shared.session import Session

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@command
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion_command(session: Session, shell: str) -> None:
    """Print the script that completes commands, options and series.

    \b
    bash, in ~/.bashrc:    eval "$(upstreamer completion bash)"
    zsh, after compinit:   eval "$(upstreamer completion zsh)"
    fish, in config.fish:  upstreamer completion fish | source
    """
    root = click.get_current_context().find_root().command
    script = _SHELLS[shell](root, {}, "upstreamer", "_UPSTREAMER_COMPLETE").source()
    session.fields["script"] = script
    session.show(script)
