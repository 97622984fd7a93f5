"""Shell completion. A parameter gets it by its name or metavar, so a new command needs no code."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.options import common_options
from upstreamer.cli.session import Session
from upstreamer.model.errors import UpstreamerError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_BY_NAME = {"names": "several", "series": "series", "upstream": "upstream"}
_BY_METAVAR = {"SERIES": "series", "DIR": "dir", "REPO": "dir", "FILE": "file", "PATH": "file"}


class _Completed(click.types.StringParamType):
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem[Any]"]:
        from click.shell_completion import CompletionItem

        from upstreamer.adapters.store.workspace import Workspace

        if self._kind in ("file", "dir"):
            return [CompletionItem(incomplete, type=self._kind)]
        names: list[str] = []
        with suppress(UpstreamerError, OSError):
            # The shell passes the words as they were typed.
            start = os.path.expanduser(os.path.expandvars(ctx.obj.start))
            workspace = Workspace.find(Path(start))
            names += workspace.upstream_names() if self._kind != "series" else ()
            names += workspace.series_names() if self._kind != "upstream" else ()
        given = ctx.params.get(param.name or "") if self._kind == "several" else None
        wanted = (name for name in sorted(names) if name.startswith(incomplete))
        return [CompletionItem(name) for name in wanted if name not in (given or ())]


def add_completers(command: click.Command) -> None:
    for each in command.params:
        kind = _BY_NAME.get(each.name or "") or _BY_METAVAR.get((each.metavar or "").strip("[]."))
        if kind and each.type is click.STRING:
            each.type = _Completed(kind)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@common_options
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and series.

    \b
    bash, in ~/.bashrc:    eval "$(upstreamer completion bash)"
    zsh, after compinit:   eval "$(upstreamer completion zsh)"
    fish, in config.fish:  upstreamer completion fish | source
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(context.find_root().command, {}, "upstreamer", "_UPSTREAMER_COMPLETE").source()
    session: Session = context.obj
    session.fields["script"] = script
    session.show(script)
