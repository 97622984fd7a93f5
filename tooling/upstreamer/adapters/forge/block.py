"""Our own block of a pull request's body. What stands around it belongs to other people.

Its first marker says what was published, so that any machine can go on from there.
"""

import base64
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from upstreamer.base.text import MIB
from upstreamer.model.errors import ConflictError, InputError
from upstreamer.model.revisions import Revision, digest
from upstreamer.model.series import FORMAT

_BEGIN = re.compile(r"^<!-- upstreamer:begin (\w+) (\S*) -->\r?\n", re.M)
_BOX = re.compile(r"(?<=\[)[xX](?=] )")


class Stamp(msgspec.Struct, frozen=True, kw_only=True):
    """Add fields with defaults, and never rename one."""

    format: int = FORMAT
    head: str = ""
    title: str = ""  # a hash, as are the labels of the boxes that we ticked
    ticked: tuple[str, ...] = ()
    revisions: tuple[Revision, ...] = ()


@dataclass(frozen=True)
class Body:
    before: str
    block: str | None
    after: str
    stamp: Stamp
    edited: bool = False  # in the block, other than by ticking a box

    def room(self, stamp: Stamp, limit: int) -> int:
        return limit - len(self.around("", stamp))

    def around(self, text: str, stamp: Stamp) -> str:
        # The markers hold the text's hash, so that no log in the text can end the block.
        mark = _hash(text)
        packed = base64.b64encode(zlib.compress(msgspec.json.encode(stamp), 9)).decode()
        block = f"<!-- upstreamer:begin {mark} {packed} -->\n{text}\n<!-- upstreamer:end {mark} -->"
        return self.before + block + self.after

    @property
    def theirs(self) -> str:
        return "\n\n".join(filter(None, [self.before.strip(), self.after.strip()]))


def parse(body: str | None) -> Body:
    """Where there is no block yet, it will go first."""
    body = body or ""
    if not (begin := _BEGIN.search(body)):
        if "<!-- upstreamer:" in body:
            raise _broken()
        return Body("", None, f"\n\n{body}" if body else "", Stamp())
    block, end, after = body[begin.end() :].partition(f"<!-- upstreamer:end {begin[1]} -->")
    if not end:
        raise _broken()
    block = block.replace("\r\n", "\n").removesuffix("\n")  # GitHub's editor saves CRLF
    return Body(body[: begin.start()], block, after, _stamp(begin[2]), _hash(block) != begin[1])


def _hash(text: str) -> str:
    return digest(_BOX.sub(" ", text).encode(errors="replace"))


def _stamp(packed: str) -> Stamp:
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        data = zlib.decompressobj().decompress(base64.b64decode(packed), MIB)
        if msgspec.json.decode(data, type=dict[str, object]).get("format") != FORMAT:
            raise InputError("the pull request was published by a newer upstreamer")
        return msgspec.json.decode(data, type=Stamp)
    return Stamp()


def _broken() -> ConflictError:
    return ConflictError(
        "one of the two `upstreamer:` comments in the pull request's body was removed or changed, "
        "so what people wrote cannot be told from the rendered text",
        "Restore it from the body's history, or delete the other one with the rendered text.",
    )
