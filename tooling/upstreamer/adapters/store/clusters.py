"""Cluster profiles: the workspace's, and then the user's."""

import os
from pathlib import Path

import platformdirs

from upstreamer.adapters.store import tomlfile
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.model.cluster import Clusters, Profile
from upstreamer.model.errors import InputError, UnavailableError, suggest

_FILE = "clusters.toml"


def load_profile(workspace: Workspace, name: str) -> Profile:
    users, known = platformdirs.user_config_path("upstreamer") / _FILE, []
    for path, label in ((workspace.root / _FILE, _FILE), (users, str(users))):
        for profile in tomlfile.load(path, label, Clusters).cluster if path.exists() else ():
            if profile.name == name:
                return profile
            known.append(profile.name)
    raise InputError(
        f"there is no cluster profile {name!r}",
        suggest(name, known, "Profiles")
        or f"Add a [[cluster]] table with name and shared to {_FILE} in the workspace, or {users}.",
    )


def _path(workspace: Workspace, profile: Profile, key: str) -> Path:
    written: str = os.path.expandvars(os.path.expanduser(getattr(profile, key)))
    if "$" in written:
        raise InputError(f"cluster {profile.name}: {key} has a variable that is not set: {written}")
    return workspace.root / written


def interpreter(workspace: Workspace, profile: Profile) -> str | None:
    """A bare name is left to be found on PATH."""
    if profile.python and {"/", "$"} & set(profile.python):
        return str(_path(workspace, profile, "python"))
    return profile.python


def shared_folder(workspace: Workspace, profile: Profile) -> Path:
    """Only its last part is made: more that is missing means that a disk is not mounted."""
    folder = _path(workspace, profile, "shared").resolve()
    if not folder.parent.is_dir():
        raise UnavailableError(
            f"cluster {profile.name}: the shared folder cannot be made in {folder.parent}",
            "Set shared to a folder that this machine and the compute nodes see at the same path.",
        )
    folder.mkdir(exist_ok=True)
    return folder
