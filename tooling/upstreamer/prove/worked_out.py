"""Writes what `prove` worked out into series.toml, and keeps what the user changed there.

`worked-out.json`, beside series.toml, has what `prove` wrote last. A value that is still the same
is prove's to replace, and any other is the user's. So is a table that the user removed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import tomlkit
from msgspec import Struct, structs

from upstreamer.base import files, jsontext
from upstreamer.base.errors import InputError
from upstreamer.base.names import FORMAT
from upstreamer.prove.plan import Planned
from upstreamer.workspace import tomlfile
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import Workspace

_FILE = "worked-out.json"
_KEY_ORDER = ("name", "role", "pytest", "command", "args", "fails_with", "once", "ranks", "device")
Table = dict[str, Any]


class WorkedOut(Struct, frozen=True, kw_only=True):
    """Users commit this file: add fields with defaults, and never rename one."""

    format: int = FORMAT
    patches: list[str] = []  # their digests
    keys: Table = {}  # of the whole series
    validations: dict[str, Table] = {}
    comments: dict[str, str] = {}  # on each validation
    remarks: list[str] = []  # the blocks of comments at the end


def read(workspace: Workspace, series: StoredSeries) -> WorkedOut:
    path = series.folder / _FILE
    try:
        return jsontext.decode(path.read_bytes(), WorkedOut) if path.exists() else WorkedOut()
    except msgspec.DecodeError as error:
        raise InputError(
            f"{workspace.label(path)} is damaged: {error}",
            "Remove it. All that series.toml has then counts as your own.",
        ) from None


def note_patches(workspace: Workspace, series: StoredSeries, digests: list[str]) -> None:
    _write(series, structs.replace(read(workspace, series), patches=digests))


def merge_requirements(workspace: Workspace, series: StoredSeries, found: list[str]) -> list[str]:
    """Returns notes."""
    last, notes = read(workspace, series), list[str]()
    keys = {"requirements": found} if found else {}

    def change(document: Any) -> None:
        is_new = "requirements" not in document
        notes.extend(_merge(document, last.keys, keys, "the series"))
        if is_new and "requirements" in document:
            document.item("requirements").comment("from the pin's own files")

    path = workspace.series_file(series.name)
    tomlfile.edit(path, workspace.label(path), change)
    _write(series, structs.replace(last, keys=keys))
    return notes


def merge_validations(
    workspace: Workspace, series: StoredSeries, planned: Sequence[Planned], remarks: list[str]
) -> list[str]:
    """Returns notes."""
    last, notes = read(workspace, series), list[str]()
    users = {validation.name for validation in series.settings.validation} - {*last.validations}
    by_name = {each.validation.name: each for each in planned}
    notes += [f"kept your own validation {name}" for name in by_name if name in users]
    tables = {name: _as_table(each) for name, each in by_name.items() if name not in users}
    comments = {name: as_comment(by_name[name].comments) for name in tables}

    def merge_tables(document: Any) -> None:
        own = document.get("validation", [])
        for index, table in reversed(list(enumerate(own))):
            name = table["name"]
            if name in last.validations and name in tables:
                notes.extend(_merge(table, last.validations[name], tables[name], name))
            elif table.unwrap() == last.validations.get(name):
                del own[index]
            elif name in last.validations:
                notes.append(f"kept {name}, which you edited, though the tests no longer give it")
        for name in [name for name in tables if name not in last.validations]:
            table = tomlkit.table()
            table.trivia.indent = "\n"
            table.update({key: _as_item(value) for key, value in tables[name].items()})
            document.setdefault("validation", tomlkit.aot()).append(table)

    def change(source: str) -> str:
        for name, comment in last.comments.items():
            source = source.replace(comment + _name_line(name), _name_line(name))
        for block in last.remarks:
            source = source.replace(f"\n{block}", "")
        source = tomlfile.edited(source, merge_tables)
        for name in comments:
            start = "[[validation]]\n"
            source = source.replace(
                start + _name_line(name), start + comments[name] + _name_line(name)
            )
        return "\n".join([source.rstrip("\n") + "\n", *remarks])

    path = workspace.series_file(series.name)
    tomlfile.edit_text(path, workspace.label(path), change)
    _write(series, structs.replace(last, validations=tables, comments=comments, remarks=remarks))
    return notes


def as_comment(lines: Sequence[str]) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def _merge(table: Any, last: Mapping[str, Any], new: Mapping[str, Any], owner: str) -> list[str]:
    notes = []
    for key in {**last, **new}:
        present, wanted = table.unwrap().get(key), new.get(key)
        if present == wanted or last.get(key) == wanted:
            continue
        if present != last.get(key):
            found = "none" if wanted is None else tomlkit.item(wanted).as_string()
            notes.append(f"kept your {key} of {owner}; prove would now write {found}")
        elif wanted is None:
            del table[key]
        else:
            table[key] = _as_item(wanted)
    return notes


def _as_table(planned: Planned) -> Table:
    keys: Table = msgspec.json.decode(msgspec.json.encode(planned.validation))
    return {**{key: keys[key] for key in _KEY_ORDER if key in keys}, **keys}


def _as_item(value: Any) -> Any:
    if isinstance(value, str) and "\\" in value and "'" not in value:
        return tomlkit.string(value, literal=True)  # a regex reads better with no escapes
    item = tomlkit.item(value)
    return item.multiline(True) if isinstance(value, list) and len(str(value)) > 80 else item


def _name_line(name: str) -> str:
    return f"name = {tomlfile.quote(name)}\n"


def _write(series: StoredSeries, worked_out: WorkedOut) -> None:
    text = msgspec.json.format(msgspec.json.encode(worked_out), indent=2)
    files.write_atomic(series.folder / _FILE, text + b"\n")
