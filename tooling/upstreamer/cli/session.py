"""One invocation's output: progress on standard error, results as text or as one JSON object."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from upstreamer.model.errors import Exit, UpstreamerError, from_os_error, worst

if TYPE_CHECKING:
    from upstreamer.ops.context import Context

JSON_FORMAT = 1
Fields = dict[str, Any]


def error_fields(error: UpstreamerError) -> Fields:
    return {"kind": error.kind, "message": error.message, "hint": error.hint}


def printable(text: str) -> str:
    """Text from a log or a file name must not steer the terminal, or fail to encode."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def short_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return printable(str(path) if relative.startswith("..") else relative)


class Session:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.start = Path()
        self.fields: Fields = {}  # the top level of the JSON object
        self._rows: list[Fields] = []
        self._codes: list[Exit] = []

    def context(self) -> "Context":
        from upstreamer.ops.context import Context

        return Context.find(self.start, self.say)

    def active(self, context: "Context", names: Sequence[str]) -> list[str]:
        if not (chosen := context.select(names)):
            self.say("there is no active series")
        return chosen

    @property
    def failed(self) -> list[str]:
        return [row["name"] for row in self._rows if "error" in row]

    def say(self, message: str) -> None:
        click.echo(printable(message), err=True)

    def show(self, *lines: str) -> None:
        if not self.as_json:
            for line in lines:
                click.echo(line)

    def show_notes(self, notes: Iterable[str]) -> None:
        self.show(*(f"note: {printable(note)}" for note in notes))

    def add_row(self, name: str, fields: Fields, code: Exit = Exit.GOOD) -> Fields:
        self._rows.append({"name": name, **fields})
        self.conclude(code)
        return self._rows[-1]

    def conclude(self, code: Exit) -> None:
        self._codes.append(code)

    def for_each(self, names: Iterable[str], handle: Callable[[str], None]) -> None:
        """An error in one series goes on its row, and does not stop the others."""
        for name in names:
            try:
                handle(name)
            except UpstreamerError as error:
                self.fail(error, name)
            except BrokenPipeError:
                raise
            except OSError as error:
                self.fail(from_os_error(error), name)

    def fail(self, error: UpstreamerError, name: str | None = None) -> None:
        if name is None:
            self.fields["error"] = error_fields(error)
        else:
            if not self._rows or self._rows[-1]["name"] != name:
                self._rows.append({"name": name})
            self._rows[-1]["error"] = error_fields(error)
        self.conclude(error.exit_code)
        about = f"{name}: " if name and name not in error.message else ""
        click.echo(click.style("error: ", fg="red") + printable(about + error.message), err=True)
        if error.hint:
            self.say(f"hint: {error.hint}")

    def finish(self) -> int:
        if self.as_json:
            document = {"format": JSON_FORMAT, "series": self._rows, **self.fields}
            click.echo(json.dumps(document, indent=2, default=os.fspath))
        return int(worst(self._codes))
