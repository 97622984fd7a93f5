"""The record of a run that git tracks: small, with no secret, local path, user or host.

It has the verdict of the whole record, pools with the same runs, and goes stale when that would.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import Struct

from upstreamer.base.errors import IntegrityError
from upstreamer.evidence.run import Run
from upstreamer.evidence.store import EvidenceStore, logs_of
from upstreamer.evidence.withheld import marker_for, sealed_without_local, without_hashes
from upstreamer.harness.shared.credentials import short_hash, values_in_text
from upstreamer.harness.shared.job import SUBTEST
from upstreamer.redaction.known_secrets import FIXED_SETTINGS, private_lines
from upstreamer.redaction.redactor import Redactor, redactor_for
from upstreamer.redaction.runs import RecordCleaner
from upstreamer.sharing import trimming
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import Validation, as_recorded

_PATTERNS = {"fails_with", "expects_crash"}
# Words that are read back, or that name parts of the upstream. A user may be called the same.
_KEYWORDS = {*FIXED_SETTINGS, "torch", "environment", "packages", "import_path", "setup"}
_TEST_NAME_PARTS = re.compile(f"(::|{re.escape(SUBTEST)})")


def portable(context: Context, series: StoredSeries, run: Run) -> Run:
    """A run of an earlier release gets no excerpts. Its logs may hold the value of a variable that
    is long gone, and nothing could recognise that today."""
    if run.is_portable:
        return run
    store = EvidenceStore(context.workspace, series.name)
    secrets = private_lines(context.workspace.root, run.inputs.ignored)
    for log in () if run.cleaned else logs_of(run):
        with suppress(IntegrityError):  # a log may name a secret that an error only quotes
            secrets |= values_in_text(store.read_log(run, log), is_written=False)
    redactor = redactor_for(context, series, [run], secrets=secrets)
    validation = as_recorded(run.validation, run.inputs.settings)
    thinned = trimming.with_thin_figures(run, validation)
    anonymous = _Anonymiser(redactor, validation).clean(thinned)
    logs = {
        log.name: redactor.printed(trimming.ends_of(store.read_log(run, log)))
        for log in (trimming.quotable_logs(run, validation) if run.cleaned else ())
    }
    return trimming.trimmed(anonymous, as_recorded(run.validation, anonymous.inputs.settings), logs)


class _Anonymiser(RecordCleaner):
    """Removes local paths and names as well as secrets."""

    def __init__(self, redactor: Redactor, validation: Validation) -> None:
        super().__init__(redactor.cleaner, validation, {})
        self._redactor = redactor
        self._public_test_name = cache(self._without_local_parts)
        self._test_parts: dict[str, str] = {}  # the original of each part of a name

    def _text(self, text: str) -> str:
        return self._redactor.printed(text)

    def _variable(self, name: str, value: str) -> str:
        return self._printed(super()._variable(name, value))

    def _settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return self._sealed(super()._settings(settings))

    def _overrides(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """No other file has these secrets, so not even their hashes are tracked."""
        return self._sealed(_mapped(without_hashes, super()._settings(overrides)))

    def _sealed(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        def seal(key: str, value: Any) -> Any:
            if key in _KEYWORDS:
                return value
            if key in _PATTERNS:  # as a whole, since what is left of a regex may not be one
                return value if self._redactor.anonymous(value) == value else marker_for(value)
            public = (
                self._requirement if key in ("with", "requirements") else self._redactor.anonymous
            )
            return _mapped(lambda text: sealed_without_local(text, public(text)), value)

        return {key: seal(key, value) for key, value in settings.items()}

    def _requirement(self, text: str) -> str:
        """It must still parse, so only the place that it comes from is cut."""
        name, at, place = text.partition("@")
        return name + at + self._redactor.anonymous(place)

    def _judged_fields(self, record: Struct) -> dict[str, Any]:
        fields = super()._judged_fields(record)
        if isinstance(record, Run):
            cleaned = (self._cleaner.written(text) for text in record.requirements)
            fields["requirements"] = tuple(map(self._requirement, cleaned))
            fields |= {"places": {}, "command": (), "cluster": None}
        return fields

    def _test_name(self, name: str) -> str:
        return self._public_test_name(name)

    def _without_local_parts(self, name: str) -> str:
        """Tests that differ only in a local path stay apart, and each stays inside its file."""
        parts = []
        for part in _TEST_NAME_PARTS.split(super()._test_name(name)):
            public = self._redactor.anonymous(part)
            if self._test_parts.setdefault(public, part) != part:
                public += f"<{short_hash(part)}>"
            parts.append(public)
        return "".join(parts)


def _mapped(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
