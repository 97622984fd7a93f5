"""What a commit message says of a change: its title, number and trailers, and what it reverts.

Marks survive squashing and importing, but prove nothing about content. They give the note
"probably landed, altered", and show that a commit reverts a change that has landed.
"""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from upstreamer.base.pull_links import parse_pull_link
from upstreamer.patches.patch import Patch

_NUMBER = re.compile(r"\s*\(#(\d+)\)")
_TRAILER = re.compile(
    r"^(?:(Change-Id|ghstack-source-id): *(\w+)|(Differential Revision): *\[?\S*?(D\d+))", re.M
)
_PULL_REQUEST = re.compile(r"^Pull[ -]Request(?: resolved)?: *\S*/pull/(\d+)", re.M | re.I)
_UNDOES = re.compile(r"(?:This reverts commit|Original commit changeset:) ([0-9a-f]{7,64})")
_UNDOES_NUMBER = re.compile(r"^Reverts? (?:PR |[\w.-]+/[\w.-]+)?#(\d+)", re.M | re.I)
_UNDOES_REVISION = re.compile(r"^(?:Revert|Original Phabricator Diff:) (D\d+)", re.M)
_UNDOES_TITLE = re.compile(r'(?:Revert|Back out)\b.*?"(.*)"')
_WORDS_OF_A_RARE_TITLE = 4


class Mark(Struct, frozen=True, array_like=True):
    kind: Literal["pull request", "trailer", "title"]
    value: str

    def __str__(self) -> str:
        shown = {"pull request": f"#{self.value}", "title": repr(self.value)}
        return f"the {self.kind} {shown.get(self.kind, self.value)}"

    @property
    def is_rare(self) -> bool:
        """A short title, such as 'fix lint', matches other commits by chance."""
        return self.kind != "title" or len(self.value.split()) >= _WORDS_OF_A_RARE_TITLE


def of_message(message: str) -> list[Mark]:
    subject = message.strip().partition("\n")[0]
    if _UNDOES_TITLE.match(subject):  # any number in it belongs to the commit that it reverts
        return [_title(subject)]
    numbers = [*_NUMBER.findall(subject), *_PULL_REQUEST.findall(message)]
    numbers += re.findall(r"^Merge pull request #(\d+)", subject)
    trailers = (": ".join(filter(None, groups)) for groups in _TRAILER.findall(message))
    return [
        *(Mark("pull request", number) for number in numbers),
        *(Mark("trailer", trailer) for trailer in trailers),
        _title(subject),
    ]


def of_series(patches: Sequence[Patch], title: str, pull_request: str | int | None) -> list[Mark]:
    marks = [mark for patch in patches for mark in of_message(patch.message)]
    if link := parse_pull_link(pull_request):
        marks.insert(0, Mark("pull request", str(link.number)))
    return list(dict.fromkeys([*marks, _title(title)]))


def reverted_commits(message: str) -> list[str]:
    """The commit ids, perhaps shortened, that a message says it reverts."""
    return _UNDOES.findall(message)


def reverted_marks(message: str) -> list[Mark]:
    revisions = _UNDOES_REVISION.findall(message)
    title = _UNDOES_TITLE.match(message)
    return [
        *(Mark("pull request", number) for number in _UNDOES_NUMBER.findall(message)),
        *(Mark("trailer", f"Differential Revision: {revision}") for revision in revisions),
        *([_title(title[1])] if title else []),
    ]


def _title(subject: str) -> Mark:
    return Mark("title", " ".join(_NUMBER.sub("", subject).casefold().split()).rstrip("."))
