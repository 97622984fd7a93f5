"""The combined wheel: its version, its list of series, and bytes that depend on nothing else."""

import base64
import csv
import hashlib
import io
import json
import re
import stat
import time
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from packaging.utils import parse_wheel_filename

from upstreamer.base.errors import InputError
from upstreamer.base.names import FORMAT
from upstreamer.base.wording import first_few
from upstreamer.combine.contents import BUILD_TIME, File, contents_of
from upstreamer.combine.fit import Fitted
from upstreamer.combine.run import Combination
from upstreamer.rebase.destination import Destination

LISTING = "upstreamer.json"  # in the wheel's .dist-info folder
_SIGNATURES = ("RECORD.jws", "RECORD.p7s")  # of the release's RECORD, which no longer holds


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    data: bytes
    notes: list[str]


def make_wheel(combination: Combination, commit: str) -> Wheel:
    to, included = combination.to, combination.included
    contents = contents_of(combination, commit)
    listing = _listing(to, included, commit)
    project, _, tags = contents.file_name.split("-", 2)
    base = parse_wheel_filename(contents.file_name)[1]
    # The letter keeps a hash that has only digits from being read as a number.
    label = f"upstreamer.h{hashlib.sha256(listing).hexdigest()[:12]}"
    version = f"{base}{'.' if base.local else '+'}{label}"

    stem = f"{project}-{version}"
    held = {
        re.sub(r"^[^/]+(?=\.(dist-info|data)/)", stem, name): file
        for name, file in contents.files.items()
    }
    info = f"{stem}.dist-info"
    for name in ("RECORD", *_SIGNATURES):
        held.pop(f"{info}/{name}", None)
    for name, header, value in (
        ("METADATA", "Version", version),
        ("WHEEL", "Generator", "upstreamer"),
    ):
        if (file := held.get(f"{info}/{name}")) is None:
            raise InputError(f"{contents.file_name} has no {name} file, with the patches applied")
        line = rf"(?im)^{header}:[^\r\n]*".encode()
        held[f"{info}/{name}"] = File(
            re.sub(line, f"{header}: {value}".encode(), file.data, count=1)
        )
    held[f"{info}/{LISTING}"] = File(listing)

    notes = []
    if contents.left_out:
        paths = first_few(contents.left_out, 10)
        notes.append(f"the wheel does not ship {paths}, so it lacks the changes there")
    return Wheel(f"{stem}-{tags}", version, _packed(held, info), notes)


def _listing(to: Destination, included: Sequence[Fitted], commit: str) -> bytes:
    """It names no URL, since an upstream's may be a local path or hold a password."""
    series = [
        {
            "name": fitted.name,
            "patches": [
                {"file": file, "subject": patch.subject}
                for file, patch in fitted.moved.patches.items()
                if patch.diff.files
            ],
        }
        for fitted in included
    ]
    # Only some pins of a release say which commit it was cut from, and that changes no file.
    pin = msgspec.structs.replace(to.pin, commit=None) if to.pin.file else to.pin
    listing = {"format": FORMAT, "upstream": to.name, "pin": msgspec.to_builtins(pin)}
    return json.dumps({**listing, "commit": commit, "series": series}, indent=2).encode() + b"\n"


def _packed(held: dict[str, File], info: str) -> bytes:
    names = sorted(held, key=lambda name: (name.startswith(f"{info}/"), name))
    record = io.StringIO()
    rows = [(name, f"sha256={_digest(held[name].data)}", len(held[name].data)) for name in names]
    csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
    members = {name: held[name] for name in names}
    members[f"{info}/RECORD"] = File(record.getvalue().encode())
    packed = io.BytesIO()
    # Nothing is compressed, since builds of zlib give different bytes.
    with zipfile.ZipFile(packed, "w") as archive:
        for name, file in members.items():
            entry = zipfile.ZipInfo(name, time.gmtime(BUILD_TIME)[:6])
            entry.external_attr = (stat.S_IFREG | (0o755 if file.is_executable else 0o644)) << 16
            archive.writestr(entry, file.data)
    return packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
