"""Composes a pull request's next title and body, keeping what people changed on the forge."""

from dataclasses import dataclass

from upstreamer.base import markdown
from upstreamer.base.errors import CheckError
from upstreamer.base.text import unix_lines
from upstreamer.describe.describe import Description
from upstreamer.describe.escaping import plain
from upstreamer.describe.render import BODY_LIMIT
from upstreamer.describe.reproduce import Pushed
from upstreamer.evidence.revisions import Revision, continued
from upstreamer.publish.body_block import Stamp, parse_body, text_hash
from upstreamer.publish.forge.interface import PullRequest

_UNPROVEN = "> **Unproven.** No test that was run shows a bug that this change fixes."
_NEW_COMMIT = "THE-COMMIT-THAT-WILL-BE-PUSHED".ljust(40, "-")
_SLACK = 200  # for the line above, and since the packed stamp's length varies with the commit


@dataclass(frozen=True)
class PullText:
    title: str
    body: str
    revisions: tuple[Revision, ...]
    is_new_title: bool
    is_new_body: bool
    replaces_edits: bool  # someone edited our block on the forge


def compose(description: Description, pull: PullRequest | None, url: str, head: str) -> PullText:
    """`url` is the upstream's repository. `head` is empty until the commit is made."""
    variables = description.variables
    old = parse_body(pull.body if pull else "")
    if old.block is None and unix_lines(old.outside) == variables.prose:
        old = parse_body("")  # the prose was imported from there, and goes into the block
    revisions = continued(old.stamp.revisions, description.revision)
    pushed = Pushed(url, head or _NEW_COMMIT)
    our_boxes = markdown.boxes(description.text(pushed=pushed))
    ticked = tuple(sorted(text_hash(key) for key, box in our_boxes.items() if box.is_ticked))
    stamp = Stamp(head=head, title=text_hash(variables.title), ticked=ticked, revisions=revisions)

    # A box that someone ticked or cleared on the forge stays so.
    by_hand = {
        key: box.is_ticked
        for key, box in markdown.boxes(old.block or "").items()
        if box.is_ticked != (text_hash(key) in old.stamp.ticked)
    }
    room = BODY_LIMIT - len(old.with_block("", Stamp(revisions=revisions, ticked=ticked))) - _SLACK
    block = markdown.with_boxes(description.text(old.stamp.revisions, room, pushed), by_hand)
    block = unix_lines(block).removeprefix(f"# {variables.title}\n").lstrip("\n")
    # What was not proven is said first, whatever a workspace's template does.
    if variables.result == "unproven" and not block.startswith(_UNPROVEN):
        block = f"{_UNPROVEN}\n\n{block}"
    elif variables.headline != variables.result and plain(variables.headline) not in block:
        block = f"> **This is {plain(variables.headline)}.**\n\n{block}"
    if len(body := old.with_block(block, stamp)) > BODY_LIMIT:
        raise CheckError(
            f"even without logs, the body is {len(body) - BODY_LIMIT} characters too long",
            "Shorten the prose, or what stands outside upstreamer's block.",
        )
    # A title that someone gave it stays too, until ours changes.
    title = pull.title if pull and old.stamp.title == stamp.title else variables.title
    is_new_title = pull is None or title != pull.title
    is_new_body = (old.block, old.stamp) != (block, stamp)
    return PullText(title, body, revisions, is_new_title, is_new_body, old.was_edited)
