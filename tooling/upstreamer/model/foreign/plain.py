"""A diff with no mail or log around it: bare, below a title, or below DEP-3 fields."""

import re
from email import policy
from email.parser import HeaderParser

from upstreamer.model.foreign import layout, saved
from upstreamer.model.foreign.draft import Change, Draft
from upstreamer.model.foreign.mail import HEAD, parse_author, parse_date, without_tag

_KNOWN = ("description", "subject", "author", "from", "last-update", "date")


def read_plain(data: bytes) -> Draft:
    words, change = layout.split_text(data)
    if not change.files:
        raise ValueError("this is not a patch, or it is truncated: it holds no diff")
    # A command that was copied along with its output is no title.
    words = re.sub(rb"(?m)^\$ .*\bdiff\b.*\n\Z", b"", words).lstrip()
    head = HEAD.match(words)
    if head and re.search(rb"(?im)^(?:description|subject|author|from):", head[0]):
        return _with_fields(change, saved.decode(head[0]), saved.decode(words[head.end() :]))
    title, _, body = saved.decode(words).partition("\n")
    return Draft(change, re.sub(r"^#+ ", "", title).strip(), body.strip("\n").rstrip())


def _with_fields(change: Change, head: str, below: str) -> Draft:
    fields = HeaderParser(policy=policy.compat32).parsestr(head)
    description = str(fields["Description"] or fields["Subject"] or "")
    # In a field that goes on, each line starts with a space, and a lone dot is an empty line.
    description = re.sub(r"(?m)^[ \t](?:\.$)?", "", description).strip()
    title, _, more = (description or below.strip()).partition("\n")
    authors = [str(each) for name in ("Author", "From") for each in fields.get_all(name, [])]
    trailers = [f"Co-authored-by: {each}" for each in authors[1:]]
    trailers += [f"{name}: {value}" for name, value in fields.items() if name.lower() not in _KNOWN]
    paragraphs = (more, below if description else "", "\n".join(trailers))
    return Draft(
        change,
        without_tag(title.strip()),
        "\n\n".join(each.strip("\n") for each in paragraphs if each.strip()),
        parse_author(" ".join(authors[0].split())) if authors else None,
        parse_date(str(fields["Date"] or fields["Last-Update"] or "")),
    )
