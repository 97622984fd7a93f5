"""Removes the secrets from a run before it is stored, while its own environment is still known."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from upstreamer.base import files
from upstreamer.evidence import expected_failure, figures
from upstreamer.evidence.run import Case, Cause, Hashed, Inputs, Run, Side
from upstreamer.evidence.withheld import marker_for, sealed
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.redaction.cleaner import Cleaner
from upstreamer.redaction.known_secrets import FIXED_SETTINGS, known_secrets, private_lines
from upstreamer.workspace.settings import Validation

# The fields of a record that identify something, or have a fixed form that the tool reads back.
_FIXED_FIELDS = {
    *("id", "series", "validation", "launcher", "places", "hardware", "tree", "figures"),
    *("status", "kind", "outcome", "part", "loaded", "lent_tests", "before_from"),
}


def without_secrets(
    run: Run,
    logs: Path,
    root: Path,
    validation: Validation,
    given: Iterable[Any] = (),
    fingerprints: Iterable[Fingerprint] = (),
) -> Run:
    """The run as it is to be stored. Its logs, in the folder `logs`, are cleaned in place.

    `root` is the workspace that it ran in, `given` are settings from the command line, and
    `fingerprints` stand for the secrets of an environment that is not ours.
    """
    settings = [validation, run.inputs.requirements, run.inputs.imports, *given]
    values = known_secrets(root, settings, run.inputs.files)
    cleaner = Cleaner(values | private_lines(root, run.inputs.ignored), fingerprints)
    cleaned: Run = RecordCleaner(cleaner, validation, _clean_logs(logs, cleaner)).clean(run)
    return structs.replace(cleaned, cleaned=True)


def settings_with_hashed_secrets(settings: Mapping[str, Any], cleaner: Cleaner) -> dict[str, Any]:
    """Settings whose secrets are replaced by `<withheld:HASH>`, so that a change still shows."""

    def seal(key: str, value: Any) -> Any:
        if key in FIXED_SETTINGS:
            return value
        if key == "env":
            return {
                name: sealed(text, cleaner.variable(name, text)) for name, text in value.items()
            }
        if key == "fails_with":  # as a whole, since what is left of a regex may not be one
            return value if cleaner.printed(value) == value else marker_for(value)
        if isinstance(value, str):
            return sealed(value, cleaner.written(value))
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return list(map(sealed, value, cleaner.arguments(value)))
        return value

    return {key: seal(key, value) for key, value in settings.items()}


def _clean_logs(folder: Path, cleaner: Cleaner) -> dict[str, Hashed]:
    """Returns the new hashes of the logs that changed, by name."""
    changed = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        text = path.read_bytes().decode(errors="surrogateescape")
        if (cleaned := cleaner.printed(text)) != text:
            path.write_bytes(cleaned.encode(errors="surrogateescape"))
            name = path.relative_to(folder).as_posix()
            changed[name] = Hashed(name, files.sha256_of(path))
    return changed


class RecordCleaner:
    """Visits every text of a record, so that a new field cannot be forgotten."""

    def __init__(
        self, cleaner: Cleaner, validation: Validation, logs: Mapping[str, Hashed]
    ) -> None:
        self._cleaner, self._validation, self._logs = cleaner, validation, logs
        self._printed = cache(self._text)

    def clean(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._printed(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self.clean, value))
        if isinstance(value, dict):
            return {key: self._entry(key, item) for key, item in value.items()}
        if isinstance(value, Hashed):
            return self._logs.get(value.name, value)
        if isinstance(value, Inputs):
            sealed_fields = {
                name: self._settings(getattr(value, name))
                for name in ("settings", "requirements", "imports")
            }
            return structs.replace(value, **sealed_fields)
        if isinstance(value, Struct):
            fields = self._fields(value, value.__struct_fields__)
            return structs.replace(value, **fields | self._judged_fields(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            return dataclasses.replace(value, **self._fields(value, names))
        return value

    def _fields(self, record: object, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.clean(getattr(record, name)) for name in {*names} - _FIXED_FIELDS}

    def _entry(self, key: object, value: Any) -> Any:
        if isinstance(key, str) and key.isupper() and isinstance(value, str):
            return self._variable(key, value)
        return self.clean(value)

    def _judged_fields(self, record: Struct) -> dict[str, Any]:
        """The fields that a verdict reads. Removing a secret must not change its answer."""
        if isinstance(record, Run):
            return {
                "command": tuple(self._cleaner.arguments(record.command)),
                "overrides": self._overrides(record.overrides),
                "deleted_tests": tuple(map(self._test_name, record.deleted_tests)),
            }
        if isinstance(record, Case):
            return {"name": self._test_name(record.name)}
        if isinstance(record, Cause) and (pattern := self._validation.fails_with):
            if any(self._printed(text) != text for text in (record.message, pattern)):
                return {"matches_fails_with": expected_failure.matches(self._validation, record)}
        elif isinstance(record, Side):
            cleaned = {
                name: {rank: tuple(map(self._figure, texts)) for rank, texts in ranks.items()}
                for name, ranks in record.figures.items()
            }
            return {"figures": cleaned}
        return {}

    def _text(self, text: str) -> str:
        return self._cleaner.printed(text)

    def _variable(self, name: str, value: str) -> str:
        return self._cleaner.variable(name, value)

    def _settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return settings_with_hashed_secrets(settings, self._cleaner)

    def _overrides(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        return self._settings(overrides)

    def _test_name(self, name: str) -> str:
        """The marker keeps a hash, since two tests may differ only in a secret parameter."""
        return self._cleaner.printed(name, marker_for)

    def _figure(self, text: str) -> str:
        return self._printed(text) if math.isnan(figures.number(text)) else text
