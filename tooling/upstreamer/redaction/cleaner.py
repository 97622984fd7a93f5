"""Replaces the secrets in a text: those with a telling name or shape, and known values."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from upstreamer.harness.shared import credentials
from upstreamer.harness.shared.credentials import MARKER, WITHHELD, Fingerprint, Span
from upstreamer.redaction import paths

TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b][^\x07\x1b\n]*(?:\x07|\x1b\\)")
# The detectors of detect-secrets that know a token by a prefix or a fixed form. Its others go by
# keywords or entropy, and would remove a vocabulary's tokens and the hashes of commits.
_DETECTORS = (
    "discord:DiscordBotTokenDetector",
    "github_token:GitHubTokenDetector",
    "gitlab_token:GitLabTokenDetector",
    "mailchimp:MailchimpDetector",
    "pypi_token:PypiTokenDetector",
    "sendgrid:SendGridDetector",
    "square_oauth:SquareOAuthDetector",
    "stripe:StripeDetector",
    "telegram_token:TelegramBotTokenDetector",
    "twilio:TwilioKeyDetector",
)


class Cleaner:
    def __init__(self, values: Iterable[str] = (), fingerprints: Iterable[Fingerprint] = ()):
        """`values` are known secrets; `fingerprints` stand for those of another environment."""
        self._spellings = credentials.spellings(values)
        self._fingerprints = set(fingerprints)

    def printed(self, text: str, marker: Callable[[str], str] | None = None) -> str:
        """Clean a log. `marker` gives the text that replaces a secret, if not `<withheld>`."""
        # A colour code may separate a name from its value. Strip colours only if there is a secret.
        if "\x1b" in text and self._spans(plain := TERMINAL_CODES.sub("", text), is_written=False):
            text = plain
        return _replaced(text, self._spans(text, is_written=False), marker)

    def written(self, text: str) -> str:
        """Clean a script or prose."""
        return _replaced(text, self._spans(text, is_written=True))

    def variable(self, name: str, value: str) -> str:
        is_forge_token = not credentials.without_forge_tokens({name: value})
        if is_forge_token or credentials.is_secret_variable(name, value):
            return value if re.search(MARKER, value) else WITHHELD
        return self.written(value)

    def arguments(self, arguments: Sequence[str]) -> list[str]:
        """Arguments are searched as one line, since the one before a secret often names it."""
        spans = self._spans(" ".join(arguments), is_written=True)
        value_starts = credentials.secret_options(arguments)
        cleaned, offset = [], 0
        for index, argument in enumerate(arguments):
            length = len(argument)
            inside = [(max(start - offset, 0), min(end - offset, length)) for start, end in spans]
            inside.append((value_starts.get(index, length), length))
            cleaned.append(_replaced(argument, inside))
            offset += length + 1
        return cleaned

    def _spans(self, text: str, *, is_written: bool) -> list[Span]:
        values = self._spellings | credentials.values_with_fingerprints(text, self._fingerprints)
        return [
            *(span for value in values if value in text for span in _occurrences(value, text)),
            *credentials.by_name(text, is_written),
            *credentials.by_shape(text, _scanner_patterns()),
            *paths.bucket_spans(text, is_written),
        ]


@cache
def _scanner_patterns() -> tuple[str, ...]:
    """Loaded on first use, since that is slow and most commands clean nothing."""
    aws, *others = (
        pkgutil.resolve_name(f"detect_secrets.plugins.{detector}").denylist
        for detector in ("aws:AWSKeyDetector", *_DETECTORS)
    )
    # Only the first of AWS's patterns is a fixed form.
    return aws[0].pattern, *(regex.pattern for denylist in others for regex in denylist)


def _occurrences(value: str, text: str) -> Iterator[Span]:
    is_word = value.isalpha() and len(value) < 12  # which a longer word may contain by chance
    return credentials.matches(rf"\b{value}\b" if is_word else re.escape(value), text)


def _replaced(text: str, spans: Iterable[Span], marker: Callable[[str], str] | None = None) -> str:
    merged: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    parts, position = [], 0
    for start, end in merged:
        shown = text[start:end]
        if not re.fullmatch(MARKER, shown):
            shown = marker(shown) if marker else WITHHELD
        parts += [text[position:start], shown]
        position = end
    return "".join([*parts, text[position:]])
