"""One command's output: progress on standard error, and results as text or as one JSON object."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from upstreamer.base.errors import EXPECTED_ERRORS, Exit, UpstreamerError, explained, worst
from upstreamer.cli.shared.terminal import printable

if TYPE_CHECKING:
    from upstreamer.workspace.context import Context

JSON_FORMAT = 1
Fields = dict[str, Any]


class Interrupted(BaseException):
    """A signal arrived. This is no KeyboardInterrupt, which click would catch and reword."""

    def __init__(self, number: int) -> None:
        self.number = number


def error_fields(error: UpstreamerError) -> Fields:
    return {"kind": error.kind, "message": error.message, "hint": error.hint}


class Session:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.start = Path()  # where the search for the workspace starts
        self.clone: Path | None = None  # the user's, whose workspace is used if `start` has none
        self.fields: Fields = {}  # the top level of the JSON object
        self.about: str | None = None  # the one series that the command has settled on
        self.passed_on_code = 0  # another program's exit code, which is to be ours
        self._rows: list[Fields] = []  # one for each series
        self._exit_codes: list[Exit] = []

    @cached_property
    def context(self) -> "Context":
        from upstreamer.workspace.context import Context  # `--help` does without it

        return Context.find(self.start, self.say, self.clone)

    def active_series(self, names: Sequence[str]) -> list[str]:
        if not (chosen := self.context.select(names)):
            self.say("there is no active series")
        return chosen

    @property
    def series_with_errors(self) -> list[str]:
        return [row["name"] for row in self._rows if "error" in row]

    def say(self, message: str) -> None:
        """Print progress, which also shows beside JSON."""
        click.echo(printable(message), err=True)

    def show(self, *lines: str) -> None:
        """Print results as text, unless JSON was asked for."""
        if lines and not self.as_json:
            click.echo("\n".join(lines))

    def show_notes(self, notes: Iterable[str]) -> None:
        self.show(*(f"note: {printable(note)}" for note in notes))

    def add_row(self, name: str, fields: Fields, code: Exit = Exit.GOOD) -> Fields:
        self._rows.append(row := {"name": name, **fields})
        self.add_exit_code(code)
        return row

    def add_exit_code(self, code: Exit) -> None:
        """The command ends with the worst of the codes that were added."""
        self._exit_codes.append(code)

    @contextmanager
    def errors_on_row(self, name: str) -> Iterator[None]:
        """Report an error in the block on that series' row, and go on with the other series."""
        try:
            yield
        except BrokenPipeError:
            raise
        except EXPECTED_ERRORS as error:
            self.fail(explained(error), name)

    def fail(self, error: UpstreamerError, name: str | None = None) -> None:
        if name is None:
            self.fields["error"] = error_fields(error)
        elif own_rows := [row for row in self._rows if row["name"] == name]:
            own_rows[-1]["error"] = error_fields(error)
        else:
            self._rows.append({"name": name, "error": error_fields(error)})
        self.add_exit_code(error.exit_code)
        about = f"{name}: " if name and name not in error.message else ""
        click.echo(click.style("error: ", fg="red") + printable(about + error.message), err=True)
        if error.hint:
            self.say(f"hint: {error.hint}")

    def finish(self) -> int:
        """Print the JSON object if it was asked for, and return the exit code."""
        if self.as_json:
            document = {"format": JSON_FORMAT, "series": self._rows, **self.fields}
            click.echo(json.dumps(document, indent=2, default=_as_json))
        return int(worst(self._exit_codes)) or self.passed_on_code


def _as_json(value: Any) -> object:
    """A path as its text, and a msgspec struct, such as a pin, with every one of its fields."""
    if isinstance(value, Path):
        return os.fspath(value)
    return {field: getattr(value, field) for field in value.__struct_fields__}
