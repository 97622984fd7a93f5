"""`.upstreamer/published/UPSTREAM/NAME.json`: a pull request, and the runs that it cites."""

from pathlib import Path

import msgspec

from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files
from upstreamer.model.errors import InputError, IntegrityError
from upstreamer.model.publication import Publication
from upstreamer.model.series import FORMAT


def read(workspace: Workspace, series: str) -> Publication:
    """An empty record if nothing was published. A damaged one is an error: it protects runs."""
    path = _file(workspace, series)
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, object])
        if isinstance(version := fields.get("format"), int) and version > FORMAT:
            label = workspace.label(path)
            raise InputError(f"{label} has format {version}, which needs a newer upstreamer")
        return msgspec.convert(fields, Publication)
    except FileNotFoundError:
        return Publication(format=FORMAT)
    except (msgspec.DecodeError, UnicodeError) as error:
        hint = f"Restore it; or delete it and run `upstreamer publish {series}`."
        raise IntegrityError(f"{workspace.label(path)} is damaged: {error}", hint) from None


def write(workspace: Workspace, series: str, publication: Publication) -> None:
    data = msgspec.json.format(msgspec.json.encode(publication))
    files.write_atomic(_file(workspace, series), data + b"\n")


def _file(workspace: Workspace, series: str) -> Path:
    return workspace.state / "published" / f"{series}.json"
