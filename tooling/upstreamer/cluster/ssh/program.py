"""Packs this upstreamer and its dependencies for the far end, which then needs no network."""

import hashlib
import io
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from msgspec import Struct
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import upstreamer
from upstreamer.base import files
from upstreamer.base.errors import UnavailableError
from upstreamer.upstream import pip

_PACKAGE = Path(upstreamer.__file__).parent
_OLDEST_GLIBC = 17  # 2.17, which is also called manylinux2014


class FarPython(Struct, frozen=True):
    """The interpreter that is to run the copy."""

    executable: str
    version: tuple[int, int]
    machine: str
    glibc: str

    @property
    def platforms(self) -> list[str]:
        newest = int(self.glibc.split(".")[1]) if self.glibc else 0
        names = [f"manylinux_2_{minor}" for minor in range(newest, _OLDEST_GLIBC - 1, -1)]
        names = [*names, "manylinux2014"] if names else ["musllinux_1_2"]
        return [f"{name}_{self.machine}" for name in names]

    def can_use(self, distribution: metadata.Distribution) -> bool:
        abi = "cp{}{}".format(*self.version)
        usable = {*tags.cpython_tags(self.version, [abi], self.platforms)}
        usable.update(tags.compatible_tags(self.version, abi, self.platforms))
        lines = (distribution.read_text("WHEEL") or "").splitlines()
        own = [line.removeprefix("Tag:").strip() for line in lines if line.startswith("Tag:")]
        return bool(distribution.files) and any(usable & tags.parse_tag(tag) for tag in own)


class Program:
    def __init__(self, python: FarPython) -> None:
        self._python, self._dependencies = python, _dependencies()
        self._source = [
            path
            for path in sorted(_PACKAGE.rglob("*"))
            if path.is_file() and "__pycache__" not in path.parts
        ]

    @property
    def name(self) -> str:
        """Differs for any other code, so that both ends always run the same."""
        source = hashlib.sha256(b"\0".join(map(Path.read_bytes, self._source))).hexdigest()
        versions = sorted((name, found.version) for name, found in self._dependencies.items())
        return files.short_hash(source, versions, self._python)

    def archive(self) -> bytes:
        """A zip file of the packages. Those that are compiled for another Python are downloaded."""
        contents = {str(path.relative_to(_PACKAGE.parent)): path for path in self._source}
        unfit = []
        for name, distribution in self._dependencies.items():
            if not self._python.can_use(distribution):
                unfit.append(f"{name}=={distribution.version}")
                continue
            for file in distribution.files or ():
                if not {"..", "__pycache__"} & {*file.parts} and Path(file.locate()).is_file():
                    contents[str(file)] = Path(file.locate())
        with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder, io.BytesIO() as packed:
            if unfit:
                self._download(unfit, folder)
            downloaded = filter(Path.is_file, Path(folder).rglob("*"))
            contents |= {str(path.relative_to(folder)): path for path in downloaded}
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, path in contents.items():
                    archive.writestr(name, path.read_bytes())
            return packed.getvalue()

    def _download(self, requirements: list[str], folder: str) -> None:
        version = "{}.{}".format(*self._python.version)
        options = [f"--platform={platform}" for platform in self._python.platforms]
        options += [f"--python-version={version}", "--only-binary=:all:", "--no-deps"]
        options += [f"--target={folder}", "--no-user", "--no-compile"]
        if (finished := pip.pip("install", *options, *requirements)).code != 0:
            raise UnavailableError(
                f"cannot get upstreamer's dependencies for Python {version} on "
                f"{self._python.machine}: {pip.complaint(finished)}",
                "Check the network and pip's settings on this machine.",
            )


def _dependencies() -> dict[str, metadata.Distribution]:
    """All that upstreamer needs, directly or not, as it is installed here."""
    found: dict[str, metadata.Distribution] = {}
    waiting = list(metadata.requires("upstreamer") or ())
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if applies and name not in found:
            found[name] = metadata.distribution(name)
            waiting += found[name].requires or ()
    return found
