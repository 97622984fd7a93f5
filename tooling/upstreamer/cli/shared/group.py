"""A group of commands that suggests names, refuses repeated options, and completes series."""

import copy
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from upstreamer.base.errors import UpstreamerError, UsageError, suggest

# A parameter is completed according to its name or its metavar, so a new command needs no code.
_BY_NAME = {"names": "several", "series": "series", "upstream": "upstream"}
_BY_NAME |= {"validation": "validation", "only": "validation"}
_BY_METAVAR = {"SERIES": "series", "DIR": "dir", "REPO": "dir", "FILE": "file", "PATH": "file"}


class Group(click.Group):
    """With `load`, its commands are only summaries, and `load` gives the one that is run."""

    def __init__(self, load: Callable[[str], click.Command] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._load = load or self.commands.__getitem__

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # click would sort them

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and not ctx.resilient_parsing:
            hint = suggest(cmd_name, self.commands, "Commands")
            raise UsageError(f"there is no command {cmd_name!r}", hint)
        return super().get_command(ctx, cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _prepare(self, ctx, args)
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        command = self._load(name) if name else None
        if command and not isinstance(command, Group):
            _prepare(command, click.Context(command, ctx, name), rest)
        return name, command, rest


def _prepare(command: click.Command, ctx: click.Context, args: list[str]) -> None:
    if ctx.find_root().resilient_parsing:  # a shell is asking for completions
        _add_completers(command)
    else:
        _refuse_repeats(command, ctx, args)


def _refuse_repeats(command: click.Command, ctx: click.Context, args: list[str]) -> None:
    """Click keeps the last value of an option that takes one, and drops the rest in silence."""
    params = [copy.copy(param) for param in command.params]
    single = [
        param
        for param in params
        if isinstance(param, click.Option) and not (param.multiple or param.is_flag)
    ]
    for option in single:
        option.multiple = True
    try:
        given, _, _ = click.Command(None, params=params).make_parser(ctx).parse_args(list(args))
    except click.NoSuchOption:
        return  # the command itself says so
    for option in single:
        # All levels share `meta`, and -C is accepted both before and after a command's name.
        values = ctx.meta.setdefault(f"{__name__}.{option.name}", [])
        values += given.get(str(option.name), [])
        if len(set(values)) > 1:
            flag, listed = max(option.opts, key=len), " and ".join(map(repr, values))
            raise click.UsageError(f"{flag} takes one value, and was given {listed}", ctx)


def _add_completers(command: click.Command) -> None:
    for param in command.params:
        metavar = (param.metavar or "").strip("[].")
        kind = _BY_NAME.get(param.name or "") or _BY_METAVAR.get(metavar)
        if kind and param.type is click.STRING:
            param.type = _CompletedString(kind)


class _CompletedString(click.types.StringParamType):
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem[Any]]":
        if self._kind in ("file", "dir"):
            return [CompletionItem(incomplete, type=self._kind)]
        names: list[str] = []
        with suppress(UpstreamerError, OSError):
            # The shell passes the words as they were typed.
            ctx.obj.start = Path(os.path.expanduser(os.path.expandvars(ctx.obj.start)))
            workspace = ctx.obj.context.workspace
            if self._kind == "validation":
                names += _validation_names(ctx)
            else:
                names += workspace.upstream_names() if self._kind != "series" else ()
                names += workspace.series_names() if self._kind != "upstream" else ()
        given = ctx.params.get(param.name or "") if self._kind == "several" else None
        wanted = (name for name in sorted(names) if name.startswith(incomplete))
        return [CompletionItem(name) for name in wanted if name not in (given or ())]


def _validation_names(ctx: click.Context) -> set[str]:
    """Those of the series that were typed, or else of all active ones."""
    from upstreamer.workspace.load import load_settings  # `--help` does without it

    context = ctx.obj.context
    typed = ctx.params.get("names") or filter(None, [ctx.params.get("series")])
    settings = (load_settings(context.workspace, name) for name in context.select(list(typed)))
    return {validation.name for one in settings for validation in one.validation}
