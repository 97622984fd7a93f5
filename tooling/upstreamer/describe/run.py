"""The `run` command: apply, validate and describe a series."""

from dataclasses import dataclass
from pathlib import Path

from upstreamer.base.errors import UpstreamerError
from upstreamer.describe.describe import describe
from upstreamer.editing.apply import apply
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.validate import Validated, validate
from upstreamer.workspace.context import Context


@dataclass(frozen=True)
class Ran:
    checkout: Path | None
    validated: Validated
    description: Path | None
    error: UpstreamerError | None  # why there is no description; the verdicts still stand


def run(context: Context, name: str, options: RunOptions, *, ignore_checkout: bool = False) -> Ran:
    with context.working():
        checkout = None if ignore_checkout else apply(context, name).checkout
        validated = validate(context, name, options, "patches" if ignore_checkout else None)
        return described(context, name, checkout, validated)


def described(context: Context, name: str, checkout: Path | None, validated: Validated) -> Ran:
    if not validated.judgements:
        return Ran(checkout, validated, None, None)
    try:
        return Ran(checkout, validated, describe(context, name)[0], None)
    except UpstreamerError as error:
        return Ran(checkout, validated, None, error)
