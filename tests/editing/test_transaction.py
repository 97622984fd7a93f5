"""Every command that changes a series keeps its stack, descriptions and checkout in step."""

import pytest

from support import git, snapshot, write

CHILD, TOP = "toy/child", "toy/top"


def values(*changed):
    return {"values.py": "".join(f"value_{n} = {-1 if n in changed else n}\n" for n in range(40))}


@pytest.fixture
def tower(empty, upstream):
    """toy/fix changes line 1, toy/child on it line 20, and toy/top on that line 30."""
    upstream.commit(values())
    empty.start(upstream, (values(1), "One"))
    for name, parent, line in ((CHILD, "fix", 20), (TOP, "child", 30)):
        empty.ok("new", name, "--depends-on", parent)
        empty.ok("import", name, upstream.patch((values(line), f"Line {line}")))
    return empty


def render_all(workspace):
    rendered = workspace.root / ".upstreamer/rendered/toy"
    write(rendered, {f"{name}/description.md": "proven" for name in ("fix", "child", "top")})
    return lambda: {path.parent.name for path in rendered.glob("*/description.md")}


@pytest.mark.parametrize(("line", "stranded"), [(22, [CHILD, TOP]), (32, [TOP]), (10, [])])
def test_series_at_any_height_can_follow_an_import_beside_their_hunks(
    tower, upstream, line, stranded
):
    notes = tower.ok("import", "toy/fix", upstream.patch((values(line), "More"))).row["notes"]
    assert [note.split()[0] for note in notes if note.startswith("toy/")] == stranded
    tower.ok("rebase", TOP, "--onto", "main")
    assert tower.applied("values.py", TOP) == values(1, 20, 30, line)["values.py"]
    assert not list(tower.root.rglob("*.mbox"))


def test_each_change_sets_aside_the_descriptions_that_it_outdates(tower, upstream):
    def left_by(*command):
        current = render_all(tower)
        tower.ok(*command)
        return current()

    assert left_by("import", CHILD, upstream.patch(({"new": "x\n"}, "New"))) == {"fix"}
    tower.ok("apply", "toy/fix")
    assert left_by("export", "toy/fix") == {"fix", "child", "top"}
    tower.commit({"mine": "x\n"})
    assert left_by("export", "toy/fix") == set()
    assert left_by("retire", CHILD, "--as", "withdrawn") == set()
    assert left_by("retire", CHILD, "--as", "withdrawn") == {"fix", "child", "top"}
    upstream.commit({**values(1), "mine": "x\n"})
    assert left_by("rebase", "toy/fix") == set()
    tower.add_validation()
    shim = upstream.patch(({"shim": "x\n"}, "Shim"))
    assert left_by("import", "toy/fix", shim, "--setup", "cpu") == {"child", "top"}


def test_the_checkout_follows_an_import(ws, upstream):
    ws.ok("apply", "toy/fix")
    assert ws.ok("import", "toy/fix", upstream.patch(({"new": "x\n"}, "New"))).row["notes"] == []
    ws.commit({"new": "y\n"})
    assert len(ws.ok("export", "toy/fix").row["patches"]) == 3


@pytest.mark.parametrize("work", ["an edit", "a commit", "an ignored file"])
def test_an_import_leaves_a_checkout_with_work_alone(ws, upstream, work):
    ws.ok("apply", "toy/fix")
    write(ws.checkout, {"new": "mine\n"})
    if work == "a commit":
        ws.commit({})
    elif work == "an ignored file":
        write(ws.checkout, {".git/info/exclude": "new\n"})
    head, before = git(ws.checkout, "rev-parse", "HEAD"), snapshot(ws.checkout)
    (note,) = ws.ok("import", "toy/fix", upstream.patch(({"new": "x\n"}, "New"))).row["notes"]
    assert "left as it is" in note
    assert (git(ws.checkout, "rev-parse", "HEAD"), snapshot(ws.checkout)) == (head, before)
