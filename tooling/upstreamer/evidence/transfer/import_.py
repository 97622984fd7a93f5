"""Add a bundle's runs to the workspace. All of it is checked before anything is written."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from upstreamer.base import files, jsontext
from upstreamer.base.errors import InputError, IntegrityError
from upstreamer.base.names import check_relative
from upstreamer.evidence import bundle
from upstreamer.evidence.bundle import Packed
from upstreamer.evidence.current import current_headline, current_result, standings
from upstreamer.evidence.run import Run
from upstreamer.evidence.store import RECORD, EvidenceStore, check_record, logs_of, oldest_first
from upstreamer.evidence.transfer.listing import Listed, listed
from upstreamer.evidence.verdicts import Result, verdict_of
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series
from upstreamer.workspace.paths import Workspace

Offered = dict[Packed, Run]


@dataclass(frozen=True)
class ImportedRuns:
    runs: list[Listed]  # all that the bundle has of the series
    new: list[str]
    result: Result | None  # of the series, with those runs
    headline: str | None
    outdates: bool  # a description that was rendered without them


def import_(context: Context, path: Path) -> dict[str, ImportedRuns]:
    workspace, offered = context.workspace, _examine(path)
    names = sorted({packed.series for packed in offered})
    for name in names:
        _plan(workspace, name, offered)
    done = {}
    with workspace.in_use(context.say), files.scratch(workspace.state) as staged:
        _unpack(path, offered, staged)
        for name in names:
            with workspace.lock(name, context.say):
                done[name] = plan = _plan(workspace, name, offered)
                if plan.outdates:
                    workspace.set_description_aside(name)
                # Also the whole logs of runs that git has brought already.
                store = EvidenceStore(workspace, name)
                whole = {listed.run.id for listed in plan.runs if not listed.run.is_portable}
                if run_ids := sorted({*plan.new, *whole.difference(store.local_ids())}):
                    store.add({run_id: staged / name / run_id for run_id in run_ids})
    return done


def _examine(path: Path) -> Offered:
    offered = {}
    for packed, file, data in bundle.read(path):
        if file.name == RECORD:
            with bundle.refusing(path):
                offered[packed] = jsontext.decode_record(
                    data, Run, f"the run {packed.id} in {path}"
                )
                _check_record(packed, offered[packed])
    return offered


def _check_record(packed: Packed, run: Run) -> None:
    """Raises ValueError for a record that would lead later commands astray."""
    try:
        if run.id != packed.id:
            raise ValueError(f"its record is that of {run.id[:200]!r}")
        hashes = {file.name: file.sha256 for file in packed.files}
        for log in logs_of(run):
            if hashes.get(log.name) != log.sha256:
                raise ValueError(f"its log {log.name[:200]!r} is missing, or has the wrong sha256")
        for name in run.inputs.files:
            check_relative(name)
        if not all(map(_is_place, run.places, run.places.values())):
            raise ValueError("its places are not folders, hosts and users with plain names")
        try:
            check_record(run)
            verdict_of(run)
        except (msgspec.ValidationError, TypeError, LookupError) as error:
            raise ValueError(f"its settings are damaged, or of a newer version: {error}") from None
    except ValueError as error:
        raise ValueError(f"the run {packed.id}: {error}") from None


def _is_place(key: str, name: str) -> bool:
    """Anything else would let a bundle reword a description."""
    if key.startswith("/"):
        return "\\" not in name
    return "/" not in key and re.fullmatch(r"<(user|host|node( \d+)?)>", name) is not None


def _plan(workspace: Workspace, name: str, offered: Offered) -> ImportedRuns:
    if not workspace.series_file(name).exists():
        hint = "Bring its files here first, as with `git pull`. Nothing was imported."
        raise InputError(f"the bundle has runs of {name}, and there is no such series here", hint)
    series, store = load_series(workspace, name), EvidenceStore(workspace, name)
    here, stored = set(store.run_ids()), store.runs()
    own = {packed: run for packed, run in offered.items() if packed.series == name}
    for packed, run in own.items():
        if packed.id in here:
            _require_the_same(workspace, packed, run, stored)
        elif (place := store.folder / packed.id).is_symlink() or place.is_file():
            raise InputError(f"{workspace.label(place)} is in the way of a run")
    new = {run.id: run for run in own.values() if run.id not in here}
    runs = listed(workspace, series, oldest_first(list(own.values())))
    before = standings(workspace, series, stored)
    after = standings(workspace, series, oldest_first([*stored, *new.values()]))
    result = current_result(after)
    # Even with the same result: a GPU run that was skipped may now have run.
    outdates = [standing.current for standing in before] != [standing.current for standing in after]
    disclosed = any(
        listed.run.id in new and listed.run.pairs and not listed.changed for listed in runs
    )
    outdates = bool(new) and (outdates or disclosed or not result)
    return ImportedRuns(runs, list(new), result, current_headline(after), outdates)


def _require_the_same(workspace: Workspace, packed: Packed, run: Run, stored: list[Run]) -> None:
    """Whole runs must have the same files. A portable record can only be of the same run."""
    store = EvidenceStore(workspace, packed.series)
    folder, differing = store.folder / packed.id, []
    if folder.is_dir() and not run.is_portable and not store.read_local(run.id).is_portable:
        hashes = {folder / file.name: file.sha256 for file in packed.files}
        differing = [p for p in hashes if not p.is_file() or files.sha256_of(p) != hashes[p]]
    if not any(known.identity == run.identity for known in stored):
        differing += [file.path for file in store.tracked_files() if file.stem == run.id] or [
            folder
        ]
    if differing:
        place = workspace.label(differing[0])
        raise IntegrityError(
            f"the run {packed.id} is here already with other content: {place}",
            "Nothing was imported. If the one here is damaged, move it away.",
        )


def _unpack(path: Path, offered: Offered, folder: Path) -> None:
    seen: dict[tuple[str, str], Packed] = {}
    for packed, file, data in bundle.read(path):
        seen[packed.series, packed.id] = packed
        target = folder / packed.member(file)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as written:
            written.write(data)
            if file.name == RECORD:
                written.flush()
                os.fsync(written.fileno())
    if set(seen.values()) != set(offered):
        raise IntegrityError(f"{path} changed while it was read", "Nothing was imported.")
