"""Runs that are laid out and not yet recorded. A job's are stored: add fields with defaults."""

from datetime import datetime

from msgspec import Struct

from upstreamer.model.evidence import Run
from upstreamer.model.series import Validation


class Staged(Struct, frozen=True, kw_only=True):
    """All that it takes to turn the harness's reports into a run."""

    run: Run  # as far as it is known beforehand
    validation: Validation  # with the overrides that the run stores
    trees: dict[str, str] = {}  # by side; none if there is nothing to launch
    absent: dict[str, set[str]] = {}  # the packages that only the other side has
    seeds: tuple[int, ...] = ()
    files: dict[str, str] = {}  # the workspace's files that the program is given


class Pending(Struct, frozen=True, kw_only=True):
    """One series' job on a cluster, until it is collected."""

    format: int
    name: str  # unique, where Slurm's ids start again
    id: str | None = None
    series: str
    cluster: str  # the profile's name
    slurm_cluster: str  # what Slurm calls it
    folder: str
    submitted: datetime
    tasks: tuple[Staged, ...]
    describe: bool = False  # as `run` does

    @property
    def label(self) -> str:
        return f"job {self.id or self.name} on {self.cluster}"
