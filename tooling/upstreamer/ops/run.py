"""The main job: apply, validate, describe."""

from dataclasses import dataclass
from pathlib import Path

from upstreamer.model.errors import UpstreamerError
from upstreamer.ops.apply import apply
from upstreamer.ops.context import Context
from upstreamer.ops.describe import describe
from upstreamer.ops.record import Where
from upstreamer.ops.validate import Validated, validate


@dataclass(frozen=True)
class Ran:
    checkout: Path | None
    validated: Validated
    description: Path | None
    error: UpstreamerError | None  # why there is no description; the verdicts still stand


def run(context: Context, name: str, where: Where, *, ignore_checkout: bool = False) -> Ran:
    with context.working():
        checkout = None if ignore_checkout else apply(context, name).checkout
        validated = validate(context, name, where, "patches" if ignore_checkout else None)
        return described(context, name, checkout, validated)


def described(context: Context, name: str, checkout: Path | None, validated: Validated) -> Ran:
    if not validated.judgements:
        return Ran(checkout, validated, None, None)
    try:
        return Ran(checkout, validated, describe(context, name).path, None)
    except UpstreamerError as error:
        return Ran(checkout, validated, None, error)
