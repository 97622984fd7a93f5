"""The class of every group of commands."""

import click

from upstreamer.cli.completion import add_completers
from upstreamer.model.errors import UsageError, suggest


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and not ctx.resilient_parsing:
            hint = suggest(cmd_name, self.commands, "Commands")
            raise UsageError(f"there is no command {cmd_name!r}", hint)
        return super().get_command(ctx, cmd_name)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if ctx.resilient_parsing:  # a shell is asking
            for command in (self, *self.commands.values()):
                add_completers(command)
        return super().get_params(ctx)
