"""`.upstreamer/published/UPSTREAM/NAME.json`: a pull request, and the runs that it cites."""

from pathlib import Path

import msgspec

from upstreamer.adapters.store import records
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files
from upstreamer.model.errors import IntegrityError
from upstreamer.model.publication import Publication
from upstreamer.model.series import FORMAT


def read(workspace: Workspace, series: str) -> Publication:
    """An empty record if nothing was published. A damaged one is an error: it protects runs."""
    path = file(workspace, series)
    try:
        return records.decode(path.read_bytes(), Publication, workspace.label(path))
    except FileNotFoundError:
        return Publication(format=FORMAT)
    except (msgspec.DecodeError, UnicodeError) as error:
        hint = f"Restore it; or delete it and run `upstreamer publish {series}`."
        raise IntegrityError(f"{workspace.label(path)} is damaged: {error}", hint) from None


def write(workspace: Workspace, series: str, publication: Publication) -> None:
    data = msgspec.json.format(msgspec.json.encode(publication))
    files.write_atomic(file(workspace, series), data + b"\n")


def file(workspace: Workspace, series: str) -> Path:
    return workspace.state / "published" / f"{series}.json"
