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


class Interrupted(BaseException):
    """Not KeyboardInterrupt, which click would catch and reword."""

    def __init__(self, number: int) -> None:
        self.number = number


def error_fields(error: UpstreamerError) -> Fields:
    return {"kind": error.kind, "message": error.message, "hint": error.hint}


def printable(text: str) -> str:
    """Text from a log or a file name must not steer the terminal, or fail to encode."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def encoded(value: object) -> str:
    return json.dumps(value, indent=2, default=os.fspath)


def short_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return printable(str(path) if relative.startswith("..") else relative)


class Session:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.start = Path()
        self.fields: Fields = {}  # the top level of the JSON object
        self._rows: list[Fields | str] = []  # a string is a row that is encoded already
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
        return [row["name"] for row in self._rows if isinstance(row, dict) and "error" in row]

    def say(self, message: str) -> None:
        click.echo(printable(message), err=True)

    def show(self, *lines: str) -> None:
        if lines and not self.as_json:
            click.echo("\n".join(lines))

    def show_notes(self, notes: Iterable[str]) -> None:
        self.show(*(f"note: {printable(note)}" for note in notes))

    def add_row(self, name: str, fields: Fields, code: Exit = Exit.GOOD) -> Fields:
        self._rows.append(row := {"name": name, **fields})
        self.conclude(code)
        return row

    def add_encoded_row(self, row: str) -> None:
        """For remembered rows: encoding many of them takes longer than all the rest."""
        self._rows.append(row)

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
            last = self._rows[-1] if self._rows else {}
            row = json.loads(last) if isinstance(last, str) else last
            if row.get("name") == name:
                self._rows[-1] = {**row, "error": error_fields(error)}
            else:
                self._rows.append({"name": name, "error": error_fields(error)})
        self.conclude(error.exit_code)
        about = f"{name}: " if name and name not in error.message else ""
        click.echo(click.style("error: ", fg="red") + printable(about + error.message), err=True)
        if error.hint:
            self.say(f"hint: {error.hint}")

    def finish(self) -> int:
        if self.as_json:
            document = encoded({"format": JSON_FORMAT, "series": [], **self.fields})
            if self._rows:
                rows = ",\n".join(r if isinstance(r, str) else encoded(r) for r in self._rows)
                indented = f"\n{rows}".replace("\n", "\n    ")
                document = document.replace("[]", f"[{indented}\n  ]", 1)
            click.echo(document)
        return int(worst(self._codes))
