"""TOML files as typed data, with errors that give the file, the line and the cause."""

import re
import tomllib
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from upstreamer.base import files, text
from upstreamer.base.errors import InputError, suggest
from upstreamer.base.names import FORMAT, BadValueError

T = TypeVar("T", bound=msgspec.Struct)
KeyPath = tuple[str | int, ...]

_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|.)*?"""|"(?:\\.|[^"\n])*"|' + r"'''.*?'''|'[^'\n]*'|#[^\n]*", re.S
)


def load(path: Path, label: str, kind: type[T]) -> T:
    source = text.unix_lines(text.read_text(path, label))
    data = _parse(source, label)

    def fail(key_path: KeyPath, message: str, hint: str | None = None) -> InputError:
        line = _line_of(source, key_path)
        return InputError(f"{label}{f', line {line}' if line else ''}: {message}", hint)

    version = data.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise fail(("format",), f"format {version} needs a newer upstreamer", "Upgrade upstreamer.")
    for key_path, known in _unknown_keys(data, kind, ()):
        key = str(key_path[-1])
        if len(key_path) > 1 and key in kind.__struct_encode_fields__:
            raise fail(key_path, f"unknown key {key!r} in this table", "Move it above all tables.")
        raise fail(key_path, f"unknown key {key!r}", suggest(key, known, "Keys here"))
    if version != FORMAT:
        raise fail(("format",), f"the file must say format = {FORMAT}")
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise fail(*_explain(error, data, kind)) from None
    except RecursionError:  # as a regex can be
        raise InputError(f"{label} has a value that is nested too deeply") from None


def edit(path: Path, label: str, change: Callable[[Any], None]) -> None:
    """Rewrite a file, keeping its comments, layout and line ends."""
    edit_text(path, label, lambda source: edited(source, change))


def edit_text(path: Path, label: str, change: Callable[[str], str]) -> None:
    """Rewrite a file's text, keeping its line ends."""
    source = text.read_text(path, label)
    newline = "\r\n" if "\r\n" in source else "\n"
    files.write_atomic(path, change(text.unix_lines(source)).replace("\n", newline).encode())


def edited(source: str, change: Callable[[Any], None]) -> str:
    """The text after a change to its parsed document, with its comments and layout."""
    import tomlkit

    document = tomlkit.parse(source)
    change(document)
    return _with_lost_comments(source, tomlkit.dumps(document))


def append(table: Any, key: str, values: list[str]) -> None:
    """Add to a list within `edit`, one value a line."""
    import tomlkit

    if not table.get(key):
        table[key] = tomlkit.array() if key not in table else table[key]
        table[key].multiline(True)
    table[key].extend(values)


def assign(document: Any, values: Mapping[str, str | None]) -> None:
    """Set top-level keys within `edit`; None removes one."""
    for key, value in values.items():
        if value is None:
            document.pop(key, None)
        elif document.get(key) != value:
            document[key] = value


def quote(value: str) -> str:
    import tomlkit

    return tomlkit.string(value).as_string()


def _with_lost_comments(old: str, new: str) -> str:
    """tomlkit removes a value's comment with the value. Put it back, above the line after it."""

    def comments(source: str) -> list[re.Match[str]]:
        return [match for match in _STRING_OR_COMMENT.finditer(source) if match[0][0] == "#"]

    kept = {match[0] for match in comments(new)}
    lines = new.split("\n")
    for lost in (match for match in comments(old) if match[0] not in kept):
        later = (line for line in old[lost.end() :].split("\n") if line and lines.count(line) == 1)
        anchor = next(later, None)
        lines.insert(lines.index(anchor) if anchor else len(lines) - (not lines[-1]), lost[0])
    restored = "\n".join(lines)
    return restored if tomllib.loads(restored) == tomllib.loads(new) else new


def _parse(source: str, label: str) -> dict[str, Any]:
    try:
        return tomllib.loads(source)
    except RecursionError:
        raise InputError(f"{label} is not valid TOML: it is nested too deeply") from None
    except ValueError as error:
        cause, _, position = str(error).partition(" (at ")
        match = re.match(r"line (\d+)", position)
        lines = source.rstrip("\n").split("\n")
        line = min(int(match[1]), len(lines)) if match else len(lines)
        hint = f"The line reads: {lines[line - 1].strip()[:120]}"
        if "\\" in lines[line - 1]:
            hint += "  (Backslashes, as in a regex, need 'single quotes'.)"
        raise InputError(f"{label}, line {line}: not valid TOML: {cause}", hint) from None


@cache
def _table_type(kind: type[msgspec.Struct], key: str) -> type[msgspec.Struct] | None:
    annotation = next(f.type for f in msgspec.structs.fields(kind) if f.encode_name == key)
    inner = (typing.get_args(annotation) or (annotation,))[0]
    return inner if isinstance(inner, type) and issubclass(inner, msgspec.Struct) else None


def _unknown_keys(
    table: dict[str, Any], kind: type[msgspec.Struct], key_path: KeyPath
) -> Iterator[tuple[KeyPath, tuple[str, ...]]]:
    for key, value in table.items():
        if key not in kind.__struct_encode_fields__:
            yield (*key_path, key), kind.__struct_encode_fields__
            continue
        items = enumerate(value) if isinstance(value, list) else [(None, value)]
        for index, item in items:
            if isinstance(item, dict) and (inner := _table_type(kind, key)):
                step = (key,) if index is None else (key, index)
                yield from _unknown_keys(item, inner, (*key_path, *step))


def _explain(
    error: msgspec.ValidationError, data: dict[str, Any], kind: type[msgspec.Struct]
) -> tuple[KeyPath, str, str | None]:
    """Reword msgspec's "Expected `int`, got `str` - at `$.validation[0].ranks`"."""
    cause, _, position = str(error).partition(" - at `$")
    key_path = tuple(
        name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)]", position)
    )
    if isinstance(error.__cause__, BadValueError):
        key_path = (*key_path, error.__cause__.key)
    keys = [step for step in key_path if isinstance(step, str)]
    hint = None
    if wrong := re.fullmatch(r"Invalid enum value '(.*)'", cause):
        owner = kind
        for key in keys[:-1]:
            owner = _table_type(owner, key) or owner
        choices = re.findall(r"'([\w-]+)'", str(typing.get_type_hints(owner)[keys[-1]]))
        meant = {"gpu": "cuda"}.get(wrong[1].lower(), wrong[1].lower())
        cause, hint = f"unknown value {wrong[1]!r}", suggest(meant, choices, "Values")
    elif key_path == ("validation",) and isinstance(data["validation"], dict):
        hint = "Write [[validation]], with two brackets."
    elif keys == ["validation", "figure"] and "got `object`" in cause:
        hint = "Write [[validation.figure]], with two brackets."
    cause = cause.replace("Object missing required field", "missing the key").replace(" | null", "")
    return key_path, f"{'.'.join(keys)}: {cause}" if keys else cause, hint


def _line_of(source: str, key_path: KeyPath) -> int | None:
    """The line of a key, or of the nearest table around it. tomllib keeps no positions."""
    lines = source.split("\n")
    best: int | None = None
    for step, index in zip(key_path, (*key_path[1:], None), strict=False):
        if isinstance(step, str):
            pattern = re.compile(
                rf"""(^[\s[]*|^\w+\.|[{{,]\s*)["']?{re.escape(step)}["']?\s*[]=.]"""
            )
            hits = [at for at in range(best or 0, len(lines)) if pattern.search(lines[at])]
            if hits:
                best = hits[index if isinstance(index, int) and index < len(hits) else 0]
    return None if best is None else best + 1
