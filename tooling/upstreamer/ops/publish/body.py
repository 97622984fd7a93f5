"""A pull request's next title and body, from the draft and from what is there."""

from dataclasses import dataclass

from upstreamer.adapters.forge import block
from upstreamer.adapters.forge.block import Stamp
from upstreamer.adapters.forge.replies import Pull
from upstreamer.adapters.render import form
from upstreamer.adapters.render.description import BODY_LIMIT
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base.text import unix_lines
from upstreamer.model.errors import CheckError
from upstreamer.model.revisions import Revision, continued, digest
from upstreamer.ops.describe import Draft

_UNPROVEN = "> **Unproven.** No validation that could prove this change has been run."
_SLACK = 200  # for the line above, and since the packed stamp's length varies with the commit


@dataclass(frozen=True)
class Written:
    title: str
    text: str  # our block's
    body: str
    revisions: tuple[Revision, ...]
    replaces_edits: bool
    changes: dict[str, str]  # the fields that differ from the pull request's


def compose(workspace: Workspace, draft: Draft, pull: Pull | None, head: str) -> Written:
    old, own_title = block.parse(pull.body if pull else None), draft.subject.title
    if old.block is None and unix_lines(old.theirs) == draft.subject.prose:
        old = block.parse(None)  # the prose was imported from there, and is in the block now
    revisions = continued(old.stamp.revisions, draft.revision)
    own = form.boxes(draft.text(workspace, (), BODY_LIMIT))
    ticked = tuple(sorted(_hash(box) for box, is_ticked in own.items() if is_ticked))
    stamp = Stamp(head=head, title=_hash(own_title), ticked=ticked, revisions=revisions)

    # A box that someone ticked or cleared on the forge stays so.
    by_hand = {
        box: is_ticked
        for box, is_ticked in form.boxes(old.block or "").items()
        if is_ticked != (_hash(box) in old.stamp.ticked)
    }
    room = old.room(Stamp(revisions=revisions, ticked=ticked), BODY_LIMIT) - _SLACK
    text = form.with_boxes(draft.text(workspace, old.stamp.revisions, room), by_hand)
    text = unix_lines(text).removeprefix(f"# {own_title}\n").lstrip("\n")
    if draft.subject.result == "unproven" and not text.startswith(_UNPROVEN):
        text = f"{_UNPROVEN}\n\n{text}"  # whatever a workspace's template does
    if len(body := old.around(text, stamp)) > BODY_LIMIT:
        raise CheckError(
            f"even without logs, the body is {len(body) - BODY_LIMIT} characters too long",
            "Shorten the prose, or what stands outside upstreamer's block.",
        )
    # A title that someone gave it stays too, until ours changes.
    title = pull.title if pull and old.stamp.title == stamp.title else own_title
    changes = {"title": title} if not pull or title != pull.title else {}
    if (old.block, old.stamp) != (text, stamp):
        changes["body"] = body
    return Written(title, text, body, revisions, old.edited, changes)


def _hash(text: str) -> str:
    return digest(text.encode(errors="replace"))
