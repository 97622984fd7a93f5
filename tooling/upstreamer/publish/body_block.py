"""Our own block of a pull request's body. What stands around it belongs to other people.

The block's first marker holds a stamp of what was published, so that any machine can go on.
"""

import base64
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from upstreamer.base import jsontext
from upstreamer.base.errors import ConflictError, InputError
from upstreamer.base.names import FORMAT
from upstreamer.base.text import MIB
from upstreamer.evidence.revisions import Revision, digest

_BEGIN = re.compile(r"^<!-- upstreamer:begin (\w+) (\S*) -->\r?\n", re.M)
_TICK = re.compile(r"(?<=\[)[xX](?=] )")


class Stamp(msgspec.Struct, frozen=True, kw_only=True):
    """What was published. Later releases read it: add fields with defaults, and rename none."""

    format: int = FORMAT
    head: str = ""
    title: str = ""  # a hash, as are the labels of the boxes that we ticked
    ticked: tuple[str, ...] = ()
    revisions: tuple[Revision, ...] = ()


@dataclass(frozen=True)
class PullBody:
    before: str
    block: str | None
    after: str
    stamp: Stamp
    was_edited: bool = False  # in the block, other than by ticking a box

    @property
    def outside(self) -> str:
        return "\n\n".join(filter(None, [self.before.strip(), self.after.strip()]))

    def with_block(self, text: str, stamp: Stamp) -> str:
        # The markers hold the text's hash, so that no log in the text can end the block.
        mark = _block_hash(text)
        packed = base64.b64encode(zlib.compress(msgspec.json.encode(stamp), 9)).decode()
        block = f"<!-- upstreamer:begin {mark} {packed} -->\n{text}\n<!-- upstreamer:end {mark} -->"
        return self.before + block + self.after


def parse_body(body: str) -> PullBody:
    """Where there is no block yet, it will go first."""
    if "<!-- upstreamer:" not in body:
        return PullBody("", None, f"\n\n{body}" if body else "", Stamp())
    if begin := _BEGIN.search(body):
        block, end, after = body[begin.end() :].partition(f"<!-- upstreamer:end {begin[1]} -->")
        block = block.replace("\r\n", "\n").removesuffix("\n")  # GitHub's editor saves CRLF
        if end:
            was_edited = _block_hash(block) != begin[1]
            return PullBody(body[: begin.start()], block, after, _unpack(begin[2]), was_edited)
    raise ConflictError(
        "one of the two `upstreamer:` comments in the pull request's body was removed or changed, "
        "so what people wrote cannot be told from the rendered text",
        "Restore it from the body's history, or delete the other one with the rendered text.",
    )


def text_hash(text: str) -> str:
    return digest(text.encode(errors="replace"))


def _block_hash(text: str) -> str:
    return text_hash(_TICK.sub(" ", text))


def _unpack(packed: str) -> Stamp:
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        data = zlib.decompressobj().decompress(base64.b64decode(packed), MIB)
        if jsontext.decode(data, dict[str, object]).get("format") != FORMAT:
            raise InputError("the pull request was published by a newer upstreamer")
        return jsontext.decode(data, Stamp)
    return Stamp()
