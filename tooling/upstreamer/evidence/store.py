"""Where a series' runs are kept. Nothing of a run is ever changed.

- The whole record and the logs stay on this machine, in `.upstreamer/evidence/UPSTREAM/NAME/RUN/`.
- Git tracks a portable record, as `evidence/RUN.HASH.json` in the series' folder.

`sharing` decides when a run gets its tracked record. This is what counts:

    the tracked record is there             that, so every clone says the same
    it was never written                    the local record
    it is gone, and was never committed     the local record, since `git clean` is no judge of runs
    it is gone, and some commit has it      nothing: it was pruned, or is on another branch
"""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import msgspec

from upstreamer.base import files, jsontext
from upstreamer.base.errors import IntegrityError, UpstreamerError
from upstreamer.base.names import leaves_tree
from upstreamer.evidence import overrides, packing, tracked
from upstreamer.evidence.run import Hashed, Run
from upstreamer.evidence.tracked import TrackedFile
from upstreamer.evidence.verdicts import is_good
from upstreamer.workspace.paths import EVIDENCE, Workspace
from upstreamer.workspace.settings import as_recorded

RECORD = "run.json"
# Lists runs that do not count, while several come or go. Part of a pool could pass for a fix.
_IN_TRANSIT = ".in-transit"
# Marks in a run's local folder: it got a tracked record; its local record will never count again.
_SHARED, _SPENT = ".shared", ".spent"


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


def check_record(run: Run) -> None:
    """Raises ValueError for a run that contradicts itself, or cannot be judged as it ran."""
    if any(time and time.tzinfo is None for time in (run.started, run.finished, run.follows)):
        raise ValueError("its time has no time zone")
    if run.pairs and run.skipped:
        raise ValueError("it contradicts itself: it was skipped, and has sides that ran")
    for side in run.sides:
        if why := side.contradiction:
            raise ValueError(f"it contradicts itself: a side's status is {side.status}, but {why}")
    _check_settings(msgspec.json.encode([run.validation, run.inputs.settings, run.overrides]))


@lru_cache(maxsize=1024)  # thousands of runs share a few settings
def _check_settings(encoded: bytes) -> None:
    name, settings, changes = msgspec.json.decode(encoded)
    try:
        overrides.applied(as_recorded(name, settings), changes)
        overrides.flags(changes)
    except (msgspec.ValidationError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"its settings are damaged, or of a newer version: {error}") from None


def encoded(run: Run) -> bytes:
    return msgspec.json.format(msgspec.json.encode(run)) + b"\n"


def logs_of(run: Run) -> list[Hashed]:
    """The files that belong to a whole record."""
    sides = [] if run.is_portable else run.sides
    return list(dict.fromkeys(log for side in sides for log in side.logs))


def oldest_first(runs: Sequence[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: run.order)


def local_folder(evidence: Path, run_id: str) -> Path | None:
    """Where a run's whole logs are, if on this machine. `evidence` is its series' local folder.

    The series may have had another name when it ran.
    """
    if (own := evidence / run_id).is_dir():
        return own
    others = (series / run_id for series in sorted(evidence.parents[1].glob("*/*")))
    return next(filter(Path.is_dir, others), None)


class EvidenceStore:
    def __init__(self, workspace: Workspace, series: str) -> None:
        self._workspace = workspace
        self.folder = workspace.evidence / series
        self._label = workspace.label(self.folder)
        self._tracked_folder = workspace.patches / series / EVIDENCE

    def recording(self, run_id: str, elsewhere: Path | None) -> AbstractContextManager[Path]:
        """A folder for the logs and the record. It appears under its name when it is whole."""
        return files.staged((elsewhere or self.folder) / run_id)

    def finish(self, run: Run) -> Run:
        """The run as finished now, and as later than all stored runs, whatever a clock said."""
        now, times = datetime.now(UTC), []
        for source in self._sources():
            with suppress(UpstreamerError):  # the new run must be stored even so
                times.append(self._read(source).order[0])
        follows = max((time for time in times if time >= now), default=None)
        return msgspec.structs.replace(run, finished=now, follows=follows)

    @staticmethod
    def write(folder: Path, run: Run) -> None:
        files.write_atomic(folder / RECORD, encoded(run))

    def run_ids(self) -> list[str]:
        """Of the runs that count."""
        return sorted(set(map(_id_of, self._sources())))

    def unshared_ids(self) -> list[str]:
        """Of the local records that count."""
        in_tree = {file.stem for file in self.tracked_files()}
        local = [i for i in self.local_ids() if i not in in_tree and not self._has_mark(i, _SPENT)]
        gone = {run_id for run_id in local if self._has_mark(run_id, _SHARED)}
        committed = gone and gone & tracked.ever_committed(self._workspace, EVIDENCE)
        for run_id in committed:
            with suppress(OSError):  # it only saves asking git again
                (self.folder / run_id / _SPENT).touch()
        return [run_id for run_id in local if run_id not in committed]

    def never_shared_ids(self) -> list[str]:
        return [run_id for run_id in self.unshared_ids() if not self._has_mark(run_id, _SHARED)]

    def _has_mark(self, run_id: str, mark: str) -> bool:
        return os.path.exists(f"{self.folder}/{run_id}/{mark}")

    def tracked_files(self) -> list[TrackedFile]:
        return tracked.listing(self._tracked_folder)

    def tracked_runs(self) -> list[Run]:
        return list(map(self._read, self.tracked_files()))

    def _sources(self) -> list[TrackedFile | str]:
        """The tracked files, and the ids of the local records that count."""
        unshared = (
            self.unshared_ids()
        )  # first, so that a run that is shared meanwhile is not missed
        return [*self.tracked_files(), *unshared]

    def local_ids(self) -> list[str]:
        while self.folder.is_dir():
            with os.scandir(self.folder) as entries:
                is_folder = {entry.name: entry.is_dir() for entry in entries}
            hidden = self._in_transit()
            if (hidden is not None) == (_IN_TRANSIT in is_folder):  # else it came or went meanwhile
                folders = (name for name in is_folder if name[0] != "." and is_folder[name])
                return sorted(set(folders).difference(hidden or ()))
        return []

    def add(self, folders: Mapping[str, Path]) -> None:
        """Move in these runs, by id: all or none. It needs the series' lock."""
        in_tree = {file.stem for file in self.tracked_files()}
        with self._transit(list(folders)):
            for run_id, folder in folders.items():
                files.remove_atomic(self.folder / run_id)  # left by a run that git took away
                if run_id in in_tree:
                    (folder / _SHARED).touch()
                folder.rename(self.folder / run_id)

    def share(self, portable: Sequence[Run], needless: Sequence[str]) -> None:
        """Track these records. The local runs that are `needless` stop counting without one."""
        for run in portable:
            with suppress(FileNotFoundError):  # its folder was renamed by hand
                (self.folder / run.id / _SHARED).touch()
        written = [
            tracked.write(self._workspace, self._tracked_folder, run.id, packing.pack(run))
            for run in sorted(portable, key=is_good)
        ]
        for file in written[:1]:
            tracked.keep_in_git(self._workspace, file)
        for run_id in needless:
            (self.folder / run_id / _SPENT).touch()

    def remove(self, run_ids: Sequence[str]) -> None:
        """Cut short, it leaves no good run without the bad. It needs the workspace to itself."""
        with self._transit(run_ids):
            for run_id in run_ids:
                files.remove_atomic(self.folder / run_id)
        going = [file for file in self.tracked_files() if file.stem in run_ids]
        for file in going:
            with suppress(UpstreamerError):
                if is_good(self._read(file)):
                    file.path.unlink()
        for file in going:
            file.path.unlink(missing_ok=True)

    @contextmanager
    def _transit(self, run_ids: Sequence[str]) -> Iterator[None]:
        for left in self._in_transit() or ():  # by a command that was cut short
            files.remove_atomic(self.folder / left)
        files.write_atomic(self.folder / _IN_TRANSIT, os.fsencode("\n".join(run_ids)))
        yield
        (self.folder / _IN_TRANSIT).unlink()

    def _in_transit(self) -> list[str] | None:
        try:
            listed = os.fsdecode((self.folder / _IN_TRANSIT).read_bytes()).split("\n")
        except FileNotFoundError:
            return [] if (self.folder / _IN_TRANSIT).is_symlink() else None
        return [name for name in listed if name and name[0] != "." and "/" not in name]

    def runs(self) -> list[Run]:
        """Oldest first. A damaged record is an error: passing over it could hide a failure."""
        # A copy, as a backup makes or as two people share who had one bundle, is no further repeat.
        distinct: dict[object, Run] = {}
        for run in map(self._read, self._sources()):
            distinct.setdefault(run.identity, run)
        return oldest_first(list(distinct.values()))

    def read_log(self, run: Run, log: Hashed) -> str:
        """The whole log, or the excerpt that a portable record has. A log that is here must be
        the recorded one in either case, since the user is sent there for the rest."""
        path = (local_folder(self.folder, run.id) or self.folder / run.id) / log.name
        is_here = not leaves_tree(log.name) and path.is_file()
        is_sound = files.sha256_of(path) == log.sha256 if is_here else run.is_portable
        if not is_sound:
            raise self._damaged(run.id, path, "it is not the log that the run recorded")
        if run.excerpts is not None:
            return run.excerpts[log.name]
        return path.read_bytes().decode(errors="replace")

    def read_local(self, run_id: str, folder: Path | None = None) -> Run:
        path = f"{folder or self.folder / run_id}/{RECORD}"
        try:
            with open(path, "rb", buffering=0) as file:
                run = jsontext.decode_record(file.read(), Run, f"{self._label}/{run_id}/{RECORD}")
            check_record(run)
        except (FileNotFoundError, msgspec.DecodeError, ValueError) as error:
            raise self._damaged(run_id, Path(path), str(error)) from None
        return run

    def _read(self, source: TrackedFile | str) -> Run:
        if isinstance(source, str):
            return self.read_local(source)
        try:
            check_record(run := packing.unpack(source.read(self._workspace)))
            if run.id != source.stem or not run.is_portable:
                raise ValueError(f"it is not the portable record of {source.stem}")
        except (OSError, msgspec.DecodeError, ValueError) as error:
            raise self._damaged(source.stem, source.path, str(error)) from None
        # The logs of an earlier release are not in git. Their owner still sees them.
        folder = None if run.cleaned else local_folder(self.folder, run.id)
        whole = self.read_local(run.id, folder) if folder else run
        return whole if whole.identity == run.identity else run

    def _damaged(self, run_id: str, path: Path, why: str) -> IntegrityError:
        return IntegrityError(
            f"the evidence {self._workspace.label(path)} is damaged: {why}",
            f"Restore it, or remove that run with `upstreamer clean --run {run_id}`.",
        )


def _id_of(source: TrackedFile | str) -> str:
    return source if isinstance(source, str) else source.stem
