"""The rules for what a secret is. `upstreamer.redaction` applies them, and explains the whole.

They are in the harness because a cluster's nodes must find the secrets of their own environment.
A secret is found in one of three ways:

- by its name: `password=VALUE`, `--token VALUE`, or the variable `WANDB_APIKEY`;
- by its shape: a vendor's token, a private key, or the private part of a URL;
- by its value, once that is known from a variable, an argument or a file of settings.

`is_written` marks a script or prose, where `password=name` may be code, as opposed to a log.
Lines can be megabytes long, so each pattern is bounded, or stops where its next match could start.
"""

import hashlib
import json
import os
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from urllib.parse import quote, unquote

WITHHELD = "<withheld>"
# What stands in a stored record in place of a secret may end in a hash.
MARKER = r"<withheld(?:[ :]([0-9a-f]{6}))?>"

Span = tuple[int, int]
# The first and last character, the length and a short hash: enough to find a value, not to use it.
Fingerprint = tuple[int, int, int, str]


# Forge tokens, which no program that we start is given.

_FORGE_VARIABLE = (
    r"(?i)(^|_)(GH|GITHUB|GITEA|FORGEJO|CODEBERG|GL|GITLAB|GLAB|BITBUCKET|CI_JOB|ACTIONS)"
    r"_(\w+_)?(TOKEN|PAT)(_|$)"
)
_FORGE_TOKEN = r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
_SHORTEST_FORGE_TOKEN = 8  # a shorter value is no token, and might be part of any other variable


def without_forge_tokens(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that are neither a forge's token nor hold a copy of one, as a URL might."""
    tokens = [
        value.strip()
        for name, value in [*os.environ.items(), *env.items()]
        if re.search(_FORGE_VARIABLE, name) and len(value.strip()) >= _SHORTEST_FORGE_TOKEN
    ]
    kept = {
        name: value
        for name, value in env.items()
        if not re.search(_FORGE_VARIABLE, name)
        and not re.search(rf"\b(?:{_FORGE_TOKEN})", value)
        and not any(token in value for token in tokens)
    }
    if any(name.startswith("GIT_CONFIG_") for name in env.keys() - kept.keys()):
        kept.pop("GIT_CONFIG_COUNT", None)  # git refuses to start if a counted setting is missing
    return kept


# Secrets by their name.


class _Bar(IntEnum):
    """What a value must look like to count as a secret. A vaguer name needs a clearer value."""

    ANYTHING = 0  # password=1234
    WORD = 1  # api_key=hunter, but not HF_HUB_DISABLE_IMPLICIT_TOKEN=1
    MIXED = 2  # token=abc123def, but not token=hello
    RANDOM = 3  # key=3f9a1c77b2e04d5a8c6b, but not key=layers.0.weight


# These are matched against a name in lower case, with `_` between its words.
_ABOUT_A_SECRET = (
    r"(^|_)(cache|sort|public|pub|config)_key$"
    r"|_(file|path|dir|url|uri|name|ids?|type|count|len|length|size|index|idx|env|var|stdin)$"
    r"|_(error|exception|warning)$"
)
_SWITCH_OR_VOCABULARY = (
    r"^(max|min|num|use|no|has|is|ask|with|skip|require|enable|disable)_"
    r"|(^|_)([be]os|eo[dt]|pad|unk|sep|cls|mask|special|start|stop|end|image|next|per)_token$"
)
_PASSWORD = (
    r"(password|passwd|passphrase|(^|_)pwd|sshpass"
    r"|(^|_)(db|pg|mysql|redis|smtp|ftp|proxy|user|admin|root)_?pass)s?$"
)
_CREDENTIAL = (
    r"(secret|(api|access|secret|private|account|app|license|signing|encryption|wandb)_?key"
    r"|(api|access|auth|bearer|refresh|session|security|secret|private|hub|hf)_?token)s?$"
)
_NAME_END = re.compile(r"(?:pass|pwd|token|key|secret|auth|credential)[\w-]{0,40}")
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_-"
_WORDS_BEFORE_A_NAME = ("api ", "access ", "secret ", "private ", "per ")  # as in "API key: "
_LONGEST_NAME = 64
_SEPARATOR = re.compile(
    r"""(?:\\?["'])?\]?(?:
        (?P<assigns>(?::\ str)?[ \t]{0,80}(?::=|=>|==?|:(?!:))[ \t]{0,80}
            | [ \t]{0,80}\.{3,200}[ \t]{0,80})  # as in Megatron's list of arguments
        | (?<=["']),\ ? | [ \t]{0,80}[|\u2502>][ \t]{0,80}  # in a list, or in a table
        | (?:[ \t]{1,80}\\\n[ \t]{0,200}|[ \t]{1,200})  # also a command's continued line
          (?![ \t]|[\w-]{1,64}=[^=\s])
    )""",
    re.X,
)
_QUOTED = re.compile(
    r"""(?:[bf]|SecretStr\()?(\\?["']|`)(?![ )]|, )((?:(?!\1)(?:\\.|[^\\\n]))*)\1"""
)
_PASSWORD_VALUE = re.compile(r"[^\s`]+(?:`\w[^\s`]*)*")  # not the backtick that ends inline code
_TOKEN_VALUE = re.compile(r"""[^\s`"',;&()\[\]{}<>\\]+""")
_JUDGED_LENGTH = 200  # of a longer value, only the start decides
_PLACEHOLDER = re.compile(
    rf"{MARKER}|<[^<>\s]{{1,40}}>(?!\w)|\$[{{(]|\$[A-Z_]+\b|\$\d\b|%s\b|%\("
    r"|\{[A-Za-z_]*[{}.\[(!:]"
)
_NO_VALUE = (
    r"(?i)none|null|nil|true|false|yes|no|on|off|str|bytes|token|[\W_]*|x{3,}|\[?redacted\]?"
)
_NUMBER = r"[-+]?\d[\d.,]*(e[-+]?\d+)?[a-zA-Z/%]{0,3}"
_IDENTIFIER = r"[A-Za-z_]\w*(\.\w+)+|[A-Za-z]*(_[A-Za-z]*\d?)+"
# A digit between letters of both cases, as in `Tr0ub`, belongs to a password and not to a name.
_NAME_IN_CODE = r"(?![a-z\d]{0,40}[A-Z][A-Za-z]{0,40}\d{1,9}[a-z])[A-Za-z_][\w.]{0,80}"
_PRINTED_CODE = re.compile(
    rf"""(?:os|self|args|cfg|config|settings)\.\w|{_NAME_IN_CODE}[(\[](?:["')\[]|\w+[,.)\]])"""
)
_WRITTEN_CODE = re.compile(rf"{_NAME_IN_CODE}[(\[,)]")


@lru_cache(maxsize=4096)
def _bar_for(name: str, is_variable: bool = False) -> _Bar | None:
    """None if the name says nothing of a secret, such as `max_tokens` or `--tokenizer`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    plain = "_".join(words)
    if name == "PWD" or re.search(_ABOUT_A_SECRET, plain):
        return None
    if re.search(_SWITCH_OR_VOCABULARY, plain) and re.search("(token|key|password)$", plain):
        return _Bar.RANDOM
    if re.search(_PASSWORD, plain):
        return _Bar.ANYTHING
    if re.search(_CREDENTIAL, plain):
        return _Bar.WORD
    if plain.endswith("token"):
        is_declared = is_variable or name.isupper() or name.startswith("--")
        return _Bar.WORD if is_declared else _Bar.MIXED
    if re.search(r"(^|_)(key|pass|pat|auth)$", plain):
        if is_variable:
            return _Bar.WORD
        return _Bar.MIXED if name.isupper() or words[-1] == "auth" else _Bar.RANDOM
    if {"password", "passwd", "secret", "credential", "credentials"} & set(words):
        return _Bar.MIXED
    if {"token", "key", "apikey"} & set(words):
        return _Bar.MIXED if is_variable else _Bar.RANDOM
    return None


def _is_secret(value: str, bar: _Bar) -> bool:
    value = value[:_JUDGED_LENGTH]
    if re.fullmatch(_NO_VALUE, value) or _PLACEHOLDER.match(value):
        return False
    if bar == _Bar.ANYTHING:
        return True
    runs = re.findall(r"[A-Za-z0-9+]{16,}|[0-9a-f]{8}-[0-9a-f-]{27}", value)
    if any(re.search(r"\d", run) and re.search("[A-Za-z]", run) for run in runs):
        return True
    if bar == _Bar.RANDOM or re.fullmatch(r"[~.]{0,2}/[a-z._][\w./-]*", value):
        return False
    if bar == _Bar.WORD:
        return len(value) >= 8 or not re.fullmatch(rf"{_NUMBER}|[a-z]{{1,4}}", value)
    if re.fullmatch(rf"{_NUMBER}|{_IDENTIFIER}|.*[ {{].*", value):
        return False
    return len(value) >= (8 if re.search(r"\d", value) else 16)


def by_name(text: str, is_written: bool) -> Iterator[Span]:
    lowered = text.encode("ascii", "replace").decode().lower()  # with every offset unchanged
    position = 0
    while ending := _NAME_END.search(lowered, position):
        position = ending.end()
        if not (separator := _SEPARATOR.match(text, position)):
            continue
        nearby = max(0, ending.start() - _LONGEST_NAME)
        before = lowered[nearby : ending.start()].rstrip(_NAME_CHARACTERS)
        if before.endswith(_WORDS_BEFORE_A_NAME):
            before = before[:-1].rstrip(_NAME_CHARACTERS)
        outer = before.rstrip(f"{_NAME_CHARACTERS}.")
        if before.startswith("--", len(outer)):  # as in --hub.token
            before = outer
        name = text[nearby + len(before) : position]
        if span := _value_after(name, separator, is_written):
            yield span
            position = span[1]


def _value_after(name: str, separator: re.Match[str], is_written: bool) -> Span | None:
    text, start, is_option = separator.string, separator.end(), name.startswith("--")
    if (bar := _bar_for(name)) is None:
        return None
    is_aligned = bool(re.search(r"  |[\t|\u2502]", separator[0]))
    if not (separator["assigns"] or is_aligned or is_option):  # more likely a sentence
        if bar == _Bar.RANDOM:
            return None
        bar = _Bar.MIXED if bar == _Bar.ANYTHING else _Bar.RANDOM
    if quoted := _QUOTED.match(text, start):
        is_next_option = is_option and quoted[2].startswith("--")
        return quoted.span(2) if _is_secret(quoted[2], bar) and not is_next_option else None

    if _PLACEHOLDER.match(text, start) or _PRINTED_CODE.match(text, start):
        return None
    may_be_code = (is_written and not is_option) or separator[0] == " = "
    if may_be_code and _WRITTEN_CODE.match(text, start):
        return None
    pattern = _PASSWORD_VALUE if bar <= _Bar.WORD else _TOKEN_VALUE
    first = pattern.match(text, start, start + _JUDGED_LENGTH)
    value = _without_punctuation(first[0]) if first else ""
    if not _is_secret(value, bar) or _is_wording(name, separator[0], value, is_written):
        return None
    whole = pattern.match(text, start)
    return start, start + len(_without_punctuation(whole[0] if whole else value))


def _without_punctuation(value: str) -> str:
    return value.rstrip("\"'\\,;.)]}")


def _is_wording(name: str, separator: str, value: str, is_written: bool) -> bool:
    """Whether an unquoted value is the next word of a sentence, or the name of a variable."""
    if separator == "=":
        return False
    if name.startswith("--") and not separator.strip(" \t\\\n"):
        is_usage = value == name[2:].upper().replace("-", "_") or value.startswith("-")
        return is_usage or bool(re.fullmatch(r"[a-z]{1,3}|option|flag|argument|instead", value))
    is_name = re.fullmatch(r"[A-Za-z]+|[A-Za-z]*_\w*|[A-Za-z_]\w*(\.\w+)+", value)
    return bool(is_name) and (is_written or name.startswith("--") or separator == " ")


# Secrets by their shape. Where a pattern has a group, only the group is the secret.

# A password may hold `@`, and even `/`. So `name:` starts one, unless a port's number follows.
_URL_USER = (
    r"""://((?:[^\s/@:"`\[]*:(?!\d+[/?#,;')\]]|[/{$%])[^\s@"`]{0,200}(?=@))?"""
    r"""[^\s/"`]*)@"""
)
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\n)|(?<=%[23][0ADF]))"  # also after an escape
_VENDOR_TOKENS = (
    _FORGE_TOKEN,
    r"hf_[A-Za-z0-9]{30}|npm_[A-Za-z0-9]{30}|wandb_v1_\w{30}|AIza[\w-]{35}|ya29\.[\w-]{20}",
    r"sk-[\w-]{32}|pypi-Ag[\w-]{20}|xox[a-z]-[\w-]{15}|nvapi-[\w-]{30}|dapi[0-9a-f]{32}",
)
_VALUE_IN_URL = r"""[^\s&"'`<>()\[\]{}$][^\s&"'`<>()\[\]{}]*"""
# A pattern is tried only if the text holds the words before it, which is much faster to find out.
_SHAPES = (
    ("eyj", r"(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"),
    (
        "private key",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
        r"(?:(?:[^-]|-(?!----)){0,20000}-----END [A-Z ]{0,40}-----|[\w+/=\s:,\\]*)",
    ),
    (
        "authorization",
        r"""(?i)authorization\\?["']?\]? ?[:=,] ?b?\\?["']?"""
        r"(?:(?:bearer|basic|token|apikey) ([\w+/=.~-]{6,})|((?=[a-z]{0,40}\d)[\w+/=.~-]{12,}))",
    ),
    ("bearer ", r"(?i)\bbearer ((?=[\w+/=.~-]{0,40}\d)[\w+/=.~-]{12,})"),
    ("cookie", r"""(?i)\bcookie["']?: ["']?([\w.-]{1,80}=[^\n"'`]+)"""),
    ("hooks.slack.com", r"hooks\.slack\.com/services/([\w/]+)"),
    ("/api/webhooks/", r"/api/webhooks/(\d+/[\w-]+)"),
    ("curl ", r"""\bcurl [^\n]{0,200}?(?<= )(?:-u|--user)[ =]?["']?[^\s:]{0,80}:([^\s"'`$]+)"""),
    ("auth", r"""(?i)auth(?:=|: )?\((?:["'][^"'\n]{0,80}["']|\w+), ?["']([^"'\n]+)["']\)"""),
    ("wandb login", r"wandb login (?:--\S{1,80} ){0,3}([\w-]{20,})"),
    (" -p", r"""\b(?:login|sshpass|mysql) (?:[^\n]{0,80}? )?-p ?["']?([^\s"'`$-][^\s"'`]{3,})"""),
    (
        "",  # a signed URL, also one that is escaped in JSON or inside another URL
        r"(?i)(?:[?&]|&amp;|\\u0026|%3F|%26)"
        r"(?:[\w-]{0,40}(?:signature|credential|token|keyid|key-pair-id)"
        rf"|sig|key|jwt|hmac|policy|googleaccessid)(?:=|%3D)({_VALUE_IN_URL})",
    ),
)


def without_credentials(text: str) -> str:
    """The text with no user and no password in any URL."""
    return re.sub(_URL_USER, "://", text)


def matches(pattern: str, text: str) -> Iterator[Span]:
    return (match.span(match.lastindex or 0) for match in re.finditer(pattern, text))


def by_shape(text: str, more_tokens: Sequence[str] = ()) -> Iterator[Span]:
    """`more_tokens` are further patterns, each matched at the start of a word."""
    lowered = text.lower()
    for needle, pattern in _SHAPES:
        if needle in lowered:
            yield from matches(pattern, text)
    for start, end in matches(_URL_USER, text):
        if ":" in text[start:end] or end - start >= 16:  # not the `git` of ssh://git@host
            yield start, end
    tokens = "|".join([*_VENDOR_TOKENS, *more_tokens])
    any_token = re.compile(rf"{_WORD_START}(?:{tokens})[\w-]*")
    for word in re.finditer(r"[A-Za-z0-9_.:-]{20,}", text):  # far faster than the pattern itself
        yield from (match.span() for match in any_token.finditer(text, *word.span()))


# Secrets by their value.

_END_LENGTH = 12  # pytest and others shorten a long value to its two ends


def values_in_text(text: str, *, is_written: bool) -> set[str]:
    """The secrets that a file of settings or a script holds."""
    values = {text[start:end] for start, end in by_name(text, is_written)}
    for start, end in by_shape(text):
        values.add(text[start:end])
        if text.endswith("://", 0, start):
            password = text[start:end].partition(":")[2]
            values.update([password, unquote(password)])
    return set(filter(_is_distinctive, values))


def values_in_variables(env: Mapping[str, str]) -> set[str]:
    values = {value for name, value in env.items() if is_secret_variable(name, value)}
    values.update(*(values_in_text(value, is_written=True) for value in env.values()))
    return set(filter(_is_distinctive, map(str.strip, values)))


def values_in_arguments(arguments: Sequence[str]) -> set[str]:
    values = values_in_text(" ".join(arguments), is_written=True)
    values.update(arguments[index][start:] for index, start in secret_options(arguments).items())
    return set(filter(_is_distinctive, values))


def is_secret_variable(name: str, value: str) -> bool:
    bar = _bar_for(name, is_variable=True)
    return bar is not None and _is_secret(value, bar)


def secret_options(arguments: Sequence[str]) -> dict[int, int]:
    """Where the value of each secret option starts, by the index of its argument."""
    starts = {}
    for index, argument in enumerate(arguments):
        name, equals, value = argument.partition("=")
        following = arguments[index + 1] if index + 1 < len(arguments) else "--"
        if not re.fullmatch(r"[\w.-]+", name) or (bar := _bar_for(name)) is None:
            continue
        takes_next = name.startswith("-") and not equals and not following.startswith("--")
        if equals and _is_secret(value, bar):
            starts[index] = len(name) + 1
        elif takes_next and _is_secret(following, bar):
            starts[index + 1] = 0
    return starts


def _is_distinctive(value: str) -> bool:
    """Whether the value can be looked for on its own, without matching all over a log."""
    shortest = 8 if re.fullmatch(_NUMBER, value) else 6 if value.isalpha() else 4
    return len(value) >= shortest and not re.search(MARKER, value)


def spellings(values: Iterable[str]) -> set[str]:
    """The ways in which a program may print these values."""
    spelled = set()
    for value in values:
        spelled |= {value, repr(value)[1:-1], json.dumps(value)[1:-1]}
        spelled.add(quote(value, safe="", errors="surrogateescape"))
        spelled.update(line.strip() for line in value.splitlines() if len(line.strip()) >= 20)
        if len(value) >= 2 * _END_LENGTH:
            ends = (value[:_END_LENGTH], value[-_END_LENGTH:])
            spelled.update(end for end in ends if _is_secret(end, _Bar.MIXED))
    return spelled


def short_hash(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def fingerprints(values: Iterable[str]) -> list[Fingerprint]:
    """What is kept of a job's secrets until it is collected, perhaps from another shell."""
    return sorted(
        (ord(text[0]), ord(text[-1]), len(text), short_hash(text, 8)) for text in spellings(values)
    )


def values_with_fingerprints(text: str, known: Iterable[Fingerprint]) -> set[str]:
    values: set[str] = set()
    for first, last, length, digest in known:
        pattern = rf"(?s)(?=({re.escape(chr(first))}.{{{length - 2}}}{re.escape(chr(last))}))"
        candidates = (match[1] for match in re.finditer(pattern, text))
        values.update(value for value in candidates if short_hash(value, 8) == digest)
    return values
