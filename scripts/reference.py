"""Write docs/reference/commands.md from the commands themselves. Run `make docs`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click

from upstreamer.cli.main import COMMANDS, load_command, upstreamer

TARGET = Path(__file__).parents[1] / "docs/reference/commands.md"
START = """\
# Command reference

`make docs` generates this page from the commands' help. [JSON and exit codes](json.md) have a
page of their own."""


def render() -> str:
    root = click.Context(upstreamer, info_name="upstreamer")
    shared = {tuple(option.opts) for option in upstreamer.params}
    parts = [
        START,
        *_help(upstreamer),
        _options(upstreamer.params, root),
        "`-C`, `--json` and `--verbose` may also follow a command's name, as may `--help`.",
        _contents(root),
    ]
    for context in _below(root):
        command = context.command
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        own = [option for option in command.params if tuple(option.opts) not in shared]
        parts += [f"{'#' * len(context.command_path.split())} {_name(context)}"]
        parts += [f"```text\n{usage}\n```", *_help(command), _options(own, context)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _below(parent: click.Context) -> Iterator[click.Context]:
    commands = getattr(parent.command, "commands", {})
    if parent.command is upstreamer:
        commands = {name: load_command(name) for name in COMMANDS}
    for name, command in commands.items():
        yield (context := click.Context(command, parent, name))
        yield from _below(context)


def _name(context: click.Context) -> str:
    return context.command_path.partition(" ")[2]


def _help(command: click.Command) -> list[str]:
    """click keeps the lines of a paragraph that starts with a backspace."""
    paragraphs = inspect.cleandoc(command.help or "").partition("\f")[0].split("\n\n")
    return [
        f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
        for paragraph in paragraphs
    ]


def _contents(root: click.Context) -> str:
    rows = [
        (f"[`{_name(context)}`](#{_name(context).replace(' ', '-')})", _help(context.command)[0])
        for context in _below(root)
    ]
    return _table(("Command", "What it does"), rows)


def _options(parameters: list[click.Parameter], context: click.Context) -> str:
    rows = []
    for option in parameters:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            remarks = {"Required.": option.required, "Can be repeated.": option.multiple}
            notes = [remark for remark, applies in remarks.items() if applies]
            rows.append((f"`{record[0]}`", " ".join([option.help or "", *notes])))
    return _table(("Option", "Meaning"), rows) if rows else ""


def _table(headings: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    lines = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([f"| {' | '.join(headings)} |", "|---|---|", *lines])


if __name__ == "__main__":
    TARGET.write_text(render())
