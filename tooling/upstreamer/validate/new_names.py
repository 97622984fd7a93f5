"""Tells a test that reproduces a bug from one that only uses something that the patches add."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from upstreamer.base.patterns import TooSlowError
from upstreamer.evidence import expected_failure
from upstreamer.evidence.run import Cause
from upstreamer.harness.shared.activity import MissingName, RankError
from upstreamer.patches import file_kinds
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class NewNames:
    """For the before side of one validation."""

    validation: Validation
    added: Collection[str]  # the names that the patches define

    def marked(self, cause: Cause, errors: Iterable[RankError]) -> Cause:
        """The cause, with `new_name` set if it is one of `errors` and that only lacks a new name.

        A validation whose `fails_with` asks for the error says that the lack is the bug.
        """
        quoted = (error.missing for error in errors if cause.message.startswith(error.text))
        missing = next((name for name in quoted if name and self._is_new(name)), None)
        if missing is None:
            return cause
        with suppress(TooSlowError):  # which the side then reports
            if expected_failure.is_asked_for(self.validation, cause):
                return cause
        return replace(cause, new_name=missing.name)

    def _is_new(self, missing: MissingName) -> bool:
        # What is missing before, and there after, came with the patches. But a bug can also hand
        # the test the wrong object, such as None, and a whole package may not be installed.
        is_package = missing.kind == "module" and "." not in missing.name
        if (missing.kind == "attribute" or is_package) and missing.name not in self.added:
            return False
        path, validation = missing.asked_in, self.validation
        named = [word.partition("::")[0].removeprefix("./") for word in validation.pytest or ()]
        return (
            path is None
            or file_kinds.is_test(path)
            or any(f"{path}/".startswith(f"{own}/") for own in validation.lent_paths)
            or path in named
        )
