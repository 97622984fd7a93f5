"""The one parser for the ways in which people name a pull request: its URL, `#12` or `12`."""

import re
from dataclasses import dataclass

_LINK = re.compile(
    r"(?:#|https?://(?:www\.)?(?P<host>[^/@]+)/(?:.*?/)??(?P<repository>[^/]+/[^/]+)/pulls?/)?"
    r"(?P<number>\d{1,12})(?(host)(?:[./?#].*)?)"
)


@dataclass(frozen=True)
class PullLink:
    number: int
    host: str | None = None  # a bare number has neither a host nor a repository
    repository: str | None = None  # OWNER/NAME


def parse_pull_link(link: str | int | None) -> PullLink | None:
    if not (match := _LINK.fullmatch(str(link))):
        return None
    host = match["host"] and match["host"].lower()
    return PullLink(int(match["number"]), host, match["repository"])
