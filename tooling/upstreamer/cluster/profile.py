"""The contents of `clusters.toml`, and how ranks are spread over a cluster's nodes."""

import os
import re
from pathlib import Path
from typing import Annotated

import platformdirs
from msgspec import Meta, Struct

from upstreamer.base.errors import InputError, UnavailableError, suggest
from upstreamer.base.names import BadValueError, check_argument, check_name, checking
from upstreamer.cluster import slurm
from upstreamer.cluster.detached import Detached
from upstreamer.cluster.scheduler import Scheduler
from upstreamer.evidence.jobs import SshAddress
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.workspace import tomlfile
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Validation

NO_SCHEDULER = "none"
SCHEDULERS: dict[str, Scheduler] = {"slurm": slurm.Slurm(), NO_SCHEDULER: Detached()}
_SHARED_OVER_SSH = "~/upstreamer-work"
_FILE = "clusters.toml"
Count = Annotated[int, Meta(ge=0, le=65536)]
Positive = Annotated[int, Meta(ge=1, le=65536)]


class Profile(Struct, frozen=True, kw_only=True):
    name: str
    ssh: str | None = None
    shared: str | None = None
    scheduler: str | None = None
    partition: str | None = None
    account: str | None = None
    time: str | Positive | None = None
    gpus_per_node: Count = 0
    neuron_cores_per_node: Count = 0
    ranks_per_node: Positive | None = None  # on the CPU
    cpus_per_rank: Positive = 1
    python: str | None = None
    setup: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    srun_options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        with checking("name"):
            check_name(self.name, "cluster")
        if self.shared is None and self.ssh is None:
            raise ValueError("missing the key `shared`, which only a profile with `ssh` can omit")
        if self.scheduler == NO_SCHEDULER and self._slurm_keys:
            raise BadValueError(self._slurm_keys[0], "it is for Slurm, and the scheduler is none")
        if self.scheduler not in (None, *SCHEDULERS):
            raise BadValueError("scheduler", f"it must be one of: {', '.join(SCHEDULERS)}")
        if self.ssh and " " in self.ssh.strip():
            raise BadValueError("ssh", "write HOST or ssh://USER@HOST:PORT, with no options")
        for key in ("ssh", "shared", "partition", "account", "python"):
            with checking(key):
                if (value := getattr(self, key)) is not None:
                    check_argument(value, key)
        if isinstance(self.time, str) and not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", self.time):
            raise BadValueError("time", "write minutes, or [DAYS-]HOURS:MINUTES:SECONDS")
        for key in ("options", "srun_options"):
            for option in getattr(self, key):
                if not (match := re.fullmatch(r"--([a-z][a-z-]*)(=[^\0]*)?", option)):
                    raise BadValueError(key, f"write {option!r} as --name or --name=value")
                if match[1] in SCHEDULERS[self.scheduler or "slurm"].reserved_options:
                    raise BadValueError(key, f"--{match[1]} cannot be set for a validation's job")

    @property
    def _slurm_keys(self) -> list[str]:
        keys = ("partition", "account", "options", "srun_options")
        return [key for key in keys if getattr(self, key)]

    @property
    def address(self) -> SshAddress | None:
        if self.ssh is None:
            return None
        return SshAddress(self.ssh, self.shared or _SHARED_OVER_SSH, self.python)

    def choose_scheduler(self) -> str:
        """To be asked on the site. A login node must never be taken for a machine to run on."""
        if self.scheduler:
            return self.scheduler
        is_slurm = self.ssh is None or self._slurm_keys or slurm.is_set_up()
        return "slurm" if is_slurm else NO_SCHEDULER

    def room(self, validation: Validation) -> int:
        """How many of its ranks one node holds."""
        if key := DEVICES[validation.device].profile_key:
            return int(getattr(self, key))
        if validation.once:  # it starts its ranks itself, and they can share cores
            return validation.ranks
        return self.ranks_per_node or self.gpus_per_node or validation.ranks

    def why_not(self, validation: Validation) -> str | None:
        """Why the validation cannot run here, as far as the profile tells."""
        ranks, room = validation.ranks, self.room(validation)
        if not room:
            return DEVICES[validation.device].shortage(ranks, 0, "the cluster's profile has")
        if validation.once and ranks > room:
            return f"starts its {ranks} ranks itself, on one node; the cluster's nodes hold {room}"
        return None

    def layout(self, validation: Validation) -> list[int]:
        """The ranks on each node: as few nodes as will do, as evenly as can be."""
        nodes = -(-validation.ranks // self.room(validation))
        least, more = divmod(validation.ranks, nodes)
        return [least + (node < more) for node in range(nodes)]


class Clusters(Struct, frozen=True):
    format: int
    cluster: tuple[Profile, ...] = ()

    def __post_init__(self) -> None:
        names = [profile.name for profile in self.cluster]
        if twice := [name for name in names if names.count(name) > 1]:
            raise BadValueError("cluster", f"{twice[0]!r} is listed twice")


def load_profile(workspace: Workspace, name: str) -> Profile:
    """The workspace's profile of that name, or else the user's."""
    users, known = platformdirs.user_config_path("upstreamer") / _FILE, []
    for path, label in ((workspace.root / _FILE, _FILE), (users, str(users))):
        for profile in tomlfile.load(path, label, Clusters).cluster if path.exists() else ():
            if profile.name == name:
                return profile
            known.append(profile.name)
    raise InputError(
        f"there is no cluster profile {name!r}",
        suggest(name, known, "Profiles")
        or f"Add a [[cluster]] table to {_FILE} in the workspace, or to {users}.",
    )


def _path(root: Path, profile: Profile, key: str, text: str) -> Path:
    written = os.path.expandvars(os.path.expanduser(text))
    if "$" in written:
        raise InputError(f"cluster {profile.name}: {key} has a variable that is not set: {written}")
    return root / written


def interpreter(root: Path, profile: Profile) -> str | None:
    """A bare name is left to be found on PATH."""
    if profile.python and {"/", "$"} & set(profile.python):
        return str(_path(root, profile, "python", profile.python))
    return profile.python


def shared_folder(root: Path, profile: Profile) -> Path:
    """Only its last part is made: more that is missing means that a disk is not mounted."""
    folder = _path(root, profile, "shared", profile.shared or _SHARED_OVER_SSH).resolve()
    if not folder.parent.is_dir():
        raise UnavailableError(
            f"cluster {profile.name}: the shared folder cannot be made in {folder.parent}",
            "Set shared to a folder that this machine and the compute nodes see at the same path.",
        )
    folder.mkdir(exist_ok=True)
    return folder
