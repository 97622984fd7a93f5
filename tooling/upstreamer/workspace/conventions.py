"""How an upstream wants its pull requests: the `[pull_requests]` table of `upstream.toml`."""

import re
from collections.abc import Iterable

from msgspec import Struct

from upstreamer.base import patterns
from upstreamer.base.names import (
    BadValueError,
    check_branch,
    check_name,
    check_regex,
    check_repository,
    checking,
)

LONGEST_TITLE = 256  # GitHub's
_ISSUE = re.compile(
    r"https?://[^/\s]+/(?:\S+/)?([\w.-]+/[\w.-]+)/issues/(\d+)|(?<![\w/&])([\w.-]+/[\w.-]+)?#(\d+)\b"
)
_CLOSES = re.compile(r"\b(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?):? +(\S+)", re.I)
_SIGN_OFF = re.compile(r"^Signed-off-by: .+ <.+@.+>", re.M)
# A co-author is a tool if its name says so, or if its address is one that nobody reads.
_AI_TRAILER = re.compile(
    r"^(?:(?:AI-)?(?:Assisted|Generated)-(?:by|with): *\S"
    r"|Co-authored-by:(?:.*<no-?reply@(?!github\.com)|[^<\n]*\b(?-i:AI|LLM)\b)).*",
    re.M | re.I,
)


class Conventions(Struct, frozen=True, omit_defaults=True, kw_only=True):
    repository: str | None = None
    api: str | None = None
    base: str | None = None
    template: str | None = None
    title: str = ""  # a regex
    title_example: str = ""
    title_prefix: str = ""  # for a title that does not match
    number_stacks: bool = False
    needs_issue: bool = False
    needs_ai_statement: bool = False
    needs_sign_off: bool = False
    needs_person: bool = False
    lint: str | tuple[str, ...] = ()
    typecheck: str | tuple[str, ...] = ()  # of the whole project; only errors that are new count
    lint_needs: str | None = None

    def __post_init__(self) -> None:
        check_regex("title", self.title)
        for key, check in (("repository", check_repository), ("base", check_branch)):
            with checking(key):
                if (value := getattr(self, key)) is not None:
                    check(value)
        with checking("template"):
            if self.template is not None:
                check_name(self.template, "template")
        if self.api is not None and not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", self.api):
            raise BadValueError("api", "it must be an http(s) address, without credentials")
        for key, command in (("lint", self.lint), ("typecheck", self.typecheck)):
            if "\0" in "".join(command):
                raise BadValueError(key, "it holds a NUL character")

    def accepts_title(self, title: str) -> bool:
        return patterns.is_found("the regex `title` of upstream.toml", self.title, title)

    def titled(self, title: str, position: int, height: int) -> str:
        """In the upstream's habit, for the series at `position` in a stack of `height`."""
        if not self.accepts_title(title):
            title = self.title_prefix + title
        if self.number_stacks and height > 1 and not re.search(r"\[\d+/\w+]", title):
            title = f"[{position}/{height}] {title}"
        return title


def issue_numbers(issues: Iterable[str], prose: str, repository: str | None) -> list[int]:
    """The repository's own issues, among those that a series lists or that its prose closes."""
    listed = (f"#{issue}" if issue.isdecimal() else issue for issue in issues)
    numbers = []
    for match in map(_ISSUE.search, [*listed, *_CLOSES.findall(prose)]):
        if match:
            where = match[1] or match[3]
            if not where or not repository or where.lower() == repository.lower():
                numbers.append(int(match[2] or match[4]))
    return list(dict.fromkeys(numbers))


def ai_trailers(messages: Iterable[str]) -> list[str]:
    return list(
        dict.fromkeys(line for message in messages for line in _AI_TRAILER.findall(message))
    )


def is_signed_off(message: str) -> bool:
    return bool(_SIGN_OFF.search(message))
