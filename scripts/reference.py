"""Write docs/reference.md from the commands themselves. Run `make docs`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click

from upstreamer.cli.main import upstreamer

TARGET = Path(__file__).parents[1] / "docs/reference.md"
START = """\
# Command reference

`make docs` generates this page from the commands' help. [JSON and exit codes](commands.md) have a
page of their own."""


def render() -> str:
    root = click.Context(upstreamer, info_name="upstreamer")
    shared = {tuple(each.opts) for each in upstreamer.params}
    parts = [
        START,
        *_help(upstreamer),
        _options(upstreamer.params, root),
        "`-C` and `--json` may also follow a command's name, and every command takes `--help`.",
        _contents(root),
    ]
    for context in _below(root):
        command = context.command
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        own = [each for each in command.params if tuple(each.opts) not in shared]
        parts += [f"{'#' * len(context.command_path.split())} {_name(context)}"]
        parts += [f"```text\n{usage}\n```", *_help(command), _options(own, context)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _below(parent: click.Context) -> Iterator[click.Context]:
    for name, command in getattr(parent.command, "commands", {}).items():
        if not command.hidden:
            yield (context := click.Context(command, parent, name))
            yield from _below(context)


def _name(context: click.Context) -> str:
    return context.command_path.partition(" ")[2]


def _help(command: click.Command) -> list[str]:
    """click keeps the lines of a paragraph that starts with a backspace."""
    paragraphs = inspect.cleandoc(command.help or "").partition("\f")[0].split("\n\n")
    return [f"```text{each[1:]}\n```" if each.startswith("\b") else each for each in paragraphs]


def _contents(root: click.Context) -> str:
    rows = [
        (f"[`{_name(each)}`](#{_name(each).replace(' ', '-')})", _help(each.command)[0])
        for each in _below(root)
    ]
    return _table(("Command", "What it does"), rows)


def _options(parameters: list[click.Parameter], context: click.Context) -> str:
    rows = []
    for each in parameters:
        if isinstance(each, click.Option) and (record := each.get_help_record(context)):
            notes = ["Required."] * each.required + ["Can be repeated."] * each.multiple
            rows.append((f"`{record[0]}`", " ".join([each.help or "", *notes])))
    return _table(("Option", "Meaning"), rows) if rows else ""


def _table(headings: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    lines = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([f"| {' | '.join(headings)} |", "|---|---|", *lines])


if __name__ == "__main__":
    TARGET.write_text(render())
