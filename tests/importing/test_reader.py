"""However a patch was saved, sent or worded, it gives the same commit, or is refused."""

import base64
import gzip
import mailbox
import quopri
import random
import re
import textwrap
from email import message_from_bytes
from email.message import EmailMessage

import pytest

from support import FIXED
from support.importing import content, git_bytes, take, tree, trimmed, without_index
from upstreamer.base.errors import InputError
from upstreamer.importing.reader import read_drafts
from upstreamer.patches.patch import parse_patches

QUOTED = "diff --git a/README b/README\n--- a/README\n+++ b/README\n@@ -1 +1 @@\n-toy\n+debug"
SEPARATOR = b"From sender@example.org Tue Mar  5 10:00:00 2024\n"
HEAD = b"From: Sender <sender@example.org>\nSubject: %s\n\n"


def indented(data, indent):
    return textwrap.indent(data.decode(), indent, lambda line: True).encode()


def encoded(mail, name, encode):
    head, body = mail.split(b"\n\n", 1)
    head = re.sub(rb"\nContent-Transfer-Encoding: .*", b"", head)
    return head + b"\nContent-Transfer-Encoding: " + name + b"\n\n" + encode(body)


def flowed(mail):
    head, body = mail.split(b"\n\n", 1)
    body = re.sub(rb"(?m)^ ", b"  ", body).replace(b"total / size", b"total / \nsize")
    return head.split(b"\nMIME")[0] + b"\nContent-Type: text/plain; format=flowed\n\n" + body


def with_attachment(data, name):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Sender <sender@example.org>", "Please take this"
    mail.set_content("See the file.")
    mail.add_alternative("<p>See the file.</p>", subtype="html")
    mail.add_attachment(data, "application", "octet-stream", filename=name)
    return mail.as_bytes()


def crlf_in_base64(body):
    return base64.encodebytes(body.replace(b"\n", b"\r\n"))


def without_separator(mail):
    return mail.split(b"\n", 1)[1]


# Each form is a git command, or a function of the mail that `git format-patch` wrote.
MAIL_FORMS = {
    "utf-16-le": lambda mail: mail.decode().encode("utf-16-le"),
    "utf-16-be": lambda mail: mail.decode().encode("utf-16-be"),
    "utf-32": lambda mail: mail.decode().encode("utf-32"),
    "latin-1": lambda mail: mail.decode().replace("charset=UTF-8", "charset=latin1").encode("l1"),
    "returns": lambda mail: mail.replace(b"\n", b"\r"),
    "trimmed": lambda mail: trimmed(mail).rstrip(),
    "base64": lambda mail: encoded(mail, b"base64", base64.encodebytes),
    "base64 of crlf": lambda mail: encoded(mail, b"base64", crlf_in_base64),
    "quoted-printable": lambda mail: encoded(mail, b"quoted-printable", quopri.encodestring),
    "flowed": flowed,
    "mboxrd": lambda mail: SEPARATOR + without_separator(mail).replace(b"\nFrom c", b"\n>From c"),
    "attached": lambda mail: with_attachment(mail, "0001.patch"),
    "pasted": lambda mail: HEAD % b"Fwd: a fix" + b"Here it is:\n\n" + mail,
    "scissors": lambda mail: HEAD % b"Re: a bug" + b"Try.\n\n-- >8 --\n" + without_separator(mail),
    "fenced": lambda mail: b"Try:\n\n```patch\n" + mail + b"```\n\nThanks\n",
    "indented": lambda mail: b"Try:\n\n" + indented(mail, "    "),
    "--attach": "format-patch --stdout -1 --attach",
    "--inline": "format-patch --stdout -1 --inline",
    "--no-prefix": "format-patch --stdout -1 --no-prefix",
    "--interdiff": "format-patch --stdout -1 --interdiff=main -v2",
    "show": "show --decorate",
    "coloured": "show --color --stat -p",
    "fuller": "show --format=fuller --date=iso",
    "raw": "show --format=raw",
}


@pytest.mark.parametrize("form", MAIL_FORMS.values(), ids=MAIL_FORMS)
def test_a_mail_gives_the_same_commit_however_it_was_saved_or_sent(upstream, form):
    mail = upstream.fix("Fix the na\xefve mean\n\nFrom caf\xe9 to caf\xe9.").read_bytes()
    data = form(mail) if callable(form) else git_bytes(upstream, *form.split(), "work")
    result = take(upstream, data)
    (draft,) = result.drafts
    assert (result.tree, draft.subject, draft.body, draft.author, str(draft.date)) == (
        tree(upstream.path, "work"),
        "Fix the na\xefve mean",
        "From caf\xe9 to caf\xe9.",
        ("Test Author", "author@example.org"),
        "2024-03-05 10:00:00+01:00",
    )


@pytest.mark.parametrize("charset", [b"UTF-8", b"unknown-8bit", b"hex"])
def test_a_message_in_an_undeclared_encoding_is_noted_and_source_bytes_stay(upstream, charset):
    mail = upstream.patch(({"README": b"caf\xe9\n"}, "Fix\n\nCaf\xe9.")).read_bytes()
    mail = mail.replace("\xe9".encode(), b"\xe9").replace(b"charset=UTF-8", b"charset=" + charset)
    result = take(upstream, mail)
    assert (result.tree, result.drafts[0].body) == (tree(upstream.path, "work"), "Caf\ufffd.")
    assert "another encoding" in result.notes


DIFF_FORMS = {
    "bare": lambda diff: b"Title\n" + diff,
    "fenced": lambda diff: b"# Title\n\nWhy.\n\n```diff\n" + diff + b"```\n\n- one more thing\n",
    "tildes": lambda diff: b"Title\n\n  ~~~\n" + indented(diff, "  ") + b"  ~~~\n",
    "indented": lambda diff: b"Title\n\n" + indented(diff, "\t") + b"\nThanks\n",
    "quoted": lambda diff: b"Title\n\n" + trimmed(indented(diff, "> ")),
    "prompt": lambda diff: b"Title\n\n$ git diff\n" + diff + b"\nThanks\n",
    "below another": lambda diff: b"Title\n\n```\n" + QUOTED.encode() + b"\n```\n\n" + diff,
    "in a mail": lambda diff: HEAD % b"Title" + QUOTED.encode() + b"\n\nTo debug.\n---\n" + diff,
    "one colour": lambda diff: b"Title\n" + diff.replace(b"+other", b"\x1b[32m+other\x1b[m"),
    "attached": lambda diff: with_attachment(diff, "x.diff").replace(b"Please take this", b"Title"),
}


@pytest.mark.parametrize(
    ("form", "options"),
    [*((form, "") for form in DIFF_FORMS), ("bare", "--color --stat -p")],
)
def test_a_bare_diff_is_found_among_words_and_takes_its_title_from_them(upstream, form, options):
    upstream.commit({"README": "toy\n```\ncode\n```\n"})
    upstream.patch(({"README": "toy\n```\nother\n```\n", "toy/__init__.py": FIXED}, "x"))
    diff = git_bytes(upstream, "diff", *options.split(), "main", "work")
    result = take(upstream, DIFF_FORMS[form](diff))
    assert (result.tree, result.drafts[0].subject) == (tree(upstream.path, "work"), "Title")


BODIES = {
    "a diff": f"{QUOTED}\n\n---\n\nMore.",
    "headers": "Subject: no\nDate: nor this\n\n# Heading\n-- >8 --\nSubject: below\n\nAcked-by: A",
    "a separator": f"{SEPARATOR.decode()}From: a@example.org\nSubject: x\n\n>From here",
    "a whole patch": "{patch}\n\nEnd.",
    "a log": "commit 0123456789abcdef\nAuthor: A <a@example.org>\n\n    Old\n\nIndex: x\n--\nEnd.",
}


@pytest.mark.parametrize("command", ["format-patch --stdout -1", "show"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_message_keeps_whatever_looks_like_the_rest_of_a_mail(upstream, body, command):
    inner = upstream.patch(({"README": "debug\n"}, "Inner")).read_text().strip()
    body = body.format(patch=inner.replace("-- \n", "--\n"))
    upstream.fix(f"[FSDP][core] Fix\n\n{body}")
    (draft,) = read_drafts(git_bytes(upstream, *command.split(), "work"), [])
    assert (draft.subject, draft.body) == ("[FSDP][core] Fix", body)
    assert [file.new_path for file in draft.change.files] == ["b/toy/__init__.py"]


def test_a_mailbox_is_put_in_order_without_its_cover_letter_and_replies(upstream, tmp_path):
    commits = ({"README": "one\n"}, "One\n\nFrom now on."), ({"README": "two\n"}, "Two")
    sent = upstream.patch(*commits, options=["--cover-letter", "--interdiff=main"]).read_bytes()
    assert take(upstream, sent).tree == tree(upstream.path, "work")
    cover, one, two = re.split(rb"(?m)^From \w{40} .*\n", sent)[1:]
    box = mailbox.mbox(tmp_path / "box")
    for mail in (two, cover, HEAD % b"Re: [PATCH 1/2] One" + QUOTED.encode(), one):
        box.add(message_from_bytes(mail))
    box.close()
    result = take(upstream, (tmp_path / "box").read_bytes())
    assert result.tree == tree(upstream.path, "work")
    assert [draft.body for draft in result.drafts] == ["From now on.", ""]
    assert "cover letter" in result.notes
    assert "reply" in result.notes
    with pytest.raises(InputError, match="same number"):
        take(upstream, SEPARATOR + one + SEPARATOR + one)
    with pytest.raises(InputError, match="several mails"):
        take(upstream, one + two)


@pytest.mark.parametrize("options", [[], ["--no-signature"]])
def test_an_empty_commit_is_dropped_even_if_it_quotes_a_diff(upstream, options):
    commits = ({}, "Nothing"), ({}, f"Quote\n\n{QUOTED}"), ({"new": "x\n"}, "Something")
    result = take(upstream, upstream.patch(*commits, options=options).read_bytes())
    assert result.tree == tree(upstream.path, "work")
    assert re.findall(r"left out '(\w+)'", result.notes) == ["Nothing", "Quote"]


@pytest.mark.parametrize("options", [[], ["--reverse"]])
def test_a_log_is_applied_oldest_first(upstream, options):
    upstream.patch(({"README": "one\n"}, "One"), ({}, "Empty"), ({"README": "two\n"}, "Two"))
    result = take(upstream, git_bytes(upstream, "log", "-p", *options, "main..work"))
    assert [draft.subject for draft in result.drafts] == ["One", "Two"]
    assert result.tree == tree(upstream.path, "work")


def test_stored_patches_read_the_same_when_joined_or_imported_again(ws, upstream):
    ws.ok("import", "toy/fix", upstream.patch(({"new": ""}, f"Add\n\n{QUOTED}\n\nFrom here")))
    files = [path.read_bytes() for path in sorted(ws.series.glob("*.patch"))]
    patches = parse_patches(b"".join(files))
    assert [patch.stored() for patch in patches] == files
    assert take(upstream, b"".join(files)).drafts[1].body == f"{QUOTED}\n\nFrom here"


def test_lost_line_ends_and_whitespace_come_back_and_are_noted(upstream):
    upstream.commit({"dos": "a\r\nb\r\nc", "loose": "a \nb\t\nc\n\n\n", "old": b"\xe9\nb\n"})
    change = {"dos": "a\r\nB\r\nc", "loose": "a \nb\t\nC\n\n\n"}
    upstream.patch(({**change, "old": b"\xe9\n\xe8\n"}, "x"))
    diff = git_bytes(upstream, "diff", "main", "work", "--", "old")
    diff += git_bytes(upstream, "diff", "main", "work", "--", *change)
    wanted = tree(upstream.path, "work")
    assert take(upstream, diff.replace(b"\n", b"\r\n")).tree == wanted
    for data in (diff, without_index(diff)):
        result = take(upstream, trimmed(data).rstrip() + b"\n")
        assert result.tree == wanted
        assert "dos: restored line ends" in result.notes
        assert "restored the blank lines" in result.notes
        assert take(upstream, re.sub(rb"\r?\n", b"\r\n", data)).tree == wanted


def test_the_index_line_settles_what_the_added_lines_lost(upstream):
    upstream.patch(({"dos": "a\r\n", "text": "caf\xe9\n", "web": "x = 'y'\n"}, "x"))
    diff = git_bytes(upstream, "diff", "main", "work").replace(b"\r", b"")
    damaged = diff.decode().replace(" 'y'", "\xa0\u2018y\u2019").encode()[:-1]
    assert take(upstream, damaged).tree == tree(upstream.path, "work")
    with pytest.raises(InputError, match="truncated"):
        take(upstream, without_index(diff)[:-1])


@pytest.mark.parametrize(
    ("old", "new", "prepare"),
    [
        ("a \nb\n", "a \nc \n", bytes),
        ("a \nb\n", "a  \nc\n", without_index),
        ("a\r\nb\nc\n", "a\r\nB\r\nc\n", without_index),
    ],
)
def test_a_repair_that_could_be_wrong_is_refused(upstream, old, new, prepare):
    upstream.commit({"file": old})
    mail = upstream.patch(({"file": new}, "x")).read_bytes()
    with pytest.raises(InputError, match="lost line ends or trailing whitespace"):
        take(upstream, prepare(trimmed(mail)))


def test_a_patch_that_was_edited_by_hand_is_taken_with_a_note(upstream):
    result = take(upstream, upstream.fix().read_bytes().replace(b"/ size", b"// size"))
    assert b"total // size" in content(upstream, result, "toy/__init__.py")
    assert "was it edited?" in result.notes


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(QUOTED.encode(), mtime=0), "compressed"),
        (b"\0\1\2\3", "binary"),
        (b"*** a\n--- b\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n", "context diff"),
        (b"diff --cc README\n--- a/README\n+++ b/README\n@@@ -1 -1 +1 @@@\n", "merge"),
        (f"{QUOTED}\nBinary files a/x and b/x differ\n".encode(), "binary"),
        (f"{QUOTED}\n+one line too many\n".encode(), "corrupt"),
        (f"{QUOTED}\nthe wrapped end of that line\n".encode(), "corrupt"),
        (f"```\n{QUOTED}\n```\nor\n```\n{QUOTED}\n```\n".encode(), "two diffs"),
        (f"One\n---\n{QUOTED}\nTwo\n---\n{QUOTED}\n".encode(), "two diffs"),
        (f"@@ -1 +1 @@\n-a\n+b\n{QUOTED}\n".encode(), "incomplete"),
        (f"ext\n-a\n+b\n{QUOTED}\n".encode(), "incomplete"),
        (with_attachment(b"Sign in first.", "fix.patch"), "not a patch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_one_whole_patch_is_refused_with_the_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        read_drafts(data, [])


def outcomes_of_every_cut(upstream, data):
    """The trees that the prefixes of `data` give, where they are not refused as bad input."""
    changes = {}
    for length in range(len(data)):
        try:
            changes.setdefault(tuple(d.change for d in read_drafts(data[:length], [])), length)
        except ValueError:
            continue
    trees = set()
    for length in changes.values():
        try:
            trees.add(take(upstream, data[:length]).tree)
        except InputError:
            continue
    return trees


@pytest.mark.parametrize("form", ["mail", "fenced", "attached", "diff", "show"])
def test_a_file_cut_off_anywhere_is_refused_or_whole(upstream, form):
    numbers = "".join(f"{number}\n" if number % 4 else "\n" for number in range(1, 18))
    noise = random.Random(1).randbytes(70)
    upstream.commit({"z": numbers, "bin": b"\0" + noise, "from": FIXED * 2})
    edit = {"z": numbers.replace("1\n2", "1\ntwo").replace("17\n", "end")}
    others = {"bin": b"\0\1" + noise, "empty": "", "from": None, "to": FIXED * 2 + "#\n"}
    if form in ("diff", "show"):  # with no diffstat and no fence, a cut between files is unseen
        upstream.patch((edit, "Fix"))
        data = git_bytes(upstream, form, "main..work")
    else:
        (upstream.path / "README").chmod(0o755)
        commit = ({**edit, **others}, "Fix\n\n" + QUOTED.partition("\n")[2])
        mail = upstream.patch(commit, options=["--no-signature"]).read_bytes()
        fenced = b"```\n" + git_bytes(upstream, "diff", "--binary", "main", "work") + b"```\n"
        data = {"mail": mail, "fenced": fenced, "attached": with_attachment(mail, "x.patch")}[form]
    assert outcomes_of_every_cut(upstream, data) == {tree(upstream.path, "work")}


def test_a_mail_that_nothing_shows_to_be_whole_says_so(upstream):
    data = upstream.fix(f"Fix\n\n{QUOTED}\n\nOnly to debug.").read_bytes()
    assert "stays there, and is not applied" in take(upstream, data).notes
    assert "cut below a quoted diff" in take(upstream, data[: data.index(b"\nOnly")]).notes


def test_a_mailbox_cut_between_mails_says_how_many_are_missing(upstream):
    data = upstream.patch(*(({name: "x\n"}, name) for name in "abc")).read_bytes()
    third = data.rindex(b"\nFrom ") + 1
    assert "only 2 of 3" in take(upstream, data[:third]).notes
    for length in range(third + 1, data.rindex(b"+x\n")):
        with pytest.raises(ValueError, match="truncated"):
            read_drafts(data[:length], [])
