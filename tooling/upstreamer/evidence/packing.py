"""A run as compact JSON, without any loss. It stays plain text, which people and scanners can read.

- A field at its default is left out.
- A side's tests become their `names`, grouped by file and class, and their `results`, each with
  the number of tests in a row that have it.
- In a large record, a value that occurs again and again is listed once in `repeated`, and
  `{"=": N}` stands for entry N.

These files must open in every later release.
"""

import dataclasses
from collections import Counter
from functools import cache
from itertools import groupby
from typing import Any

import msgspec

from upstreamer.evidence.run import Case, Run, Side

_SMALL = 8000  # bytes; a record this small is easier and faster to read as it is
_WORTH_A_REFERENCE = 24  # bytes


def pack(run: Run) -> dict[str, Any]:
    plain: dict[str, Any] = _plain(run)
    return plain if len(msgspec.json.encode(plain)) <= _SMALL else _with_references(plain)


def unpack(packed: dict[str, Any]) -> Run:
    """Raises ValueError or msgspec.ValidationError if it is not what `pack` makes."""
    try:
        if repeated := packed.pop("repeated", None):
            table: list[Any] = []
            for value in repeated:
                table.append(_resolved(value, table))
            packed = _resolved(packed, table)
        if "pairs" in packed:
            packed["pairs"] = [
                {name: _with_cases(part) for name, part in pair.items()} for pair in packed["pairs"]
            ]
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"it is not the record of a run: {error!r}") from None
    return msgspec.convert(packed, Run, str_keys=True)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if not isinstance(value, msgspec.Struct) and not dataclasses.is_dataclass(value):
        return value
    kind: type = type(value)
    return {
        key: _tests(item) if isinstance(value, Side) and name == "tests" else _plain(item)
        for name, key, default in _fields(kind)
        if (item := getattr(value, name)) != default
    }


@cache
def _fields(kind: type) -> list[tuple[str, str, object]]:
    """The name, the JSON key and the default of each field."""
    described: Any = msgspec.inspect.type_info(kind)
    return [
        (
            field.name,
            field.encode_name,
            field.default
            if field.default_factory is msgspec.NODEFAULT
            else field.default_factory(),
        )
        for field in described.fields
    ]


def _tests(cases: tuple[Case, ...]) -> dict[str, Any]:
    def start(case: Case) -> str:
        return "".join(case.name.partition("[")[0].rpartition("::")[:2])

    results = ({key: item for key, item in _plain(case).items() if key != "name"} for case in cases)
    return {
        "names": [
            [prefix, [case.name.removeprefix(prefix) for case in alike]]
            for prefix, alike in groupby(cases, start)
        ],
        "results": [[len(list(alike)), result] for result, alike in groupby(results)],
    }


def _with_cases(side: Any) -> Any:
    if not isinstance(side, dict) or "status" not in side or "tests" not in side:
        return side
    names = [prefix + rest for prefix, rests in side["tests"]["names"] for rest in rests]
    results = (result for count, result in side["tests"]["results"] for _ in range(count))
    cases = [{**result, "name": name} for name, result in zip(names, results, strict=True)]
    return {**side, "tests": cases}


def _with_references(record: dict[str, Any]) -> dict[str, Any]:
    counts = Counter[bytes]()
    repeated: list[Any] = []
    places: dict[bytes, int] = {}

    def count(value: Any) -> None:
        counts[key := msgspec.json.encode(value)] += 1
        if counts[key] == 1 and isinstance(value, list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                count(item)

    def replaced(value: Any) -> Any:
        if (key := msgspec.json.encode(value)) not in places:
            if isinstance(value, dict):
                value = {name: replaced(item) for name, item in value.items()}
            elif isinstance(value, list):
                value = list(map(replaced, value))
            if counts[key] == 1 or len(key) < _WORTH_A_REFERENCE:
                return value
            places[key] = len(repeated)
            repeated.append(value)
        return {"=": places[key]}

    count(record)
    return {**replaced(record), "repeated": repeated}


def _resolved(value: Any, table: list[Any]) -> Any:
    if isinstance(value, list):
        return [_resolved(item, table) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(place := value.get("="), int):
        return table[place]
    return {key: _resolved(item, table) for key, item in value.items()}
