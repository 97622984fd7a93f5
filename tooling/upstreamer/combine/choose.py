"""Which series a combination is made of, and its base if the user names none."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.version import Version

from upstreamer.base.errors import InputError
from upstreamer.editing.stacked_series import parents_first
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series, load_settings
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import full_name


def choose_series(context: Context, names: Sequence[str]) -> dict[str, StoredSeries]:
    """The series, in an order that does not depend on that of `names`.

    An upstream's name stands for its active series, and for its landed ones, since the base may
    not have those yet. A series that is named, or that another is stacked on, counts in any state.
    """
    workspace, named = context.workspace, {name.rstrip("/") for name in names}
    meant = [
        name
        for name in sorted(context.select(names, every_state=True))
        if name in named or load_settings(workspace, name).state in ("active", "landed")
    ]
    meant += [name for name in _landed_parts(context, meant) if name not in meant]
    if len(upstreams := sorted({name.partition("/")[0] for name in named})) > 1:
        raise InputError(
            f"one build has one upstream, and these series are of {' and '.join(upstreams)}",
            "Run `combine` once for each.",
        )
    if not meant:
        raise InputError(f"{upstreams[0]} has no active or landed series to combine")
    return {name: load_series(workspace, name) for name in parents_first(context, meant)}


def _landed_parts(context: Context, names: Sequence[str]) -> Iterator[str]:
    """The series that hold what a rebase has dropped from these, or from those below them."""
    wholes = parents_first(context, names)
    upstreams = sorted({name.partition("/")[0] for name in wholes})
    for name in context.select(upstreams, every_state=True) if upstreams else ():
        with suppress(InputError):  # a series that was not asked for
            settings = load_settings(context.workspace, name)
            whole = full_name(name.partition("/")[0], settings.part_of)
            if whole in wholes and settings.state in ("active", "landed"):
                yield name


def copies_of(context: Context, chosen: dict[str, StoredSeries]) -> dict[str, list[str]]:
    """For each series, all that are the same fix: itself, its original and their backports."""

    def first_original(name: str) -> str:
        line, known = [name], context.workspace.series_names()
        while line[-1] in known and (original := _original(context, line[-1])):
            if original in line:
                return min(line[line.index(original) :])
            line.append(original)
        return line[-1]

    firsts = {name: first_original(name) for name in chosen}
    finished = [name for name in chosen if chosen[name].patches]  # a new backport has none yet
    return {
        name: [other for other in finished if firsts[other] == firsts[name]] or [name]
        for name in chosen
    }


def _original(context: Context, name: str) -> str | None:
    return load_settings(context.workspace, name).original(name.partition("/")[0])


def default_base(context: Context, chosen: dict[str, StoredSeries]) -> Pin:
    """The newest pin. Those of retired series, and of backports beside their originals, count
    only where there is no other."""
    originals = [
        series for series in chosen.values() if _original(context, series.name) not in chosen
    ]
    active = [series for series in originals if series.settings.state == "active"]
    deciding = active or originals or list(chosen.values())
    pins = list({series.settings.pin.identity: series.settings.pin for series in deciding}.values())
    if all(pin.file for pin in pins):
        return max(pins, key=lambda pin: Version(str(pin.version)))
    if not any(pin.file for pin in pins):
        name, upstream = deciding[0].upstream_name, deciding[0].upstream
        commits = [trees.pin_commit(context, name, upstream, pin) for pin in pins]
        repository = trees.open_clone(context, name, upstream).repository
        for pin, commit in zip(pins, commits, strict=True):
            if all(repository.is_ancestor(other, commit) for other in commits):
                return pin
    listed = ", ".join(f"{series.name} on {series.settings.pin.label}" for series in deciding)
    raise InputError(
        f"none of the pins is known to be the newest: {listed}", "Name the base with --onto."
    )
