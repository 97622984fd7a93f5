"""One series on top of another, through `depends_on`."""

import pytest

from support import git, lib, replace, write

CHILD = "toy/child"


@pytest.fixture
def stack(one):
    """toy/child changes the very line that toy/fix changed."""
    one.ok("new", CHILD, "--pin", "main")
    one.set(CHILD, depends_on="toy/fix")
    one.ok("apply", CHILD)
    one.commit(lib(second="better(fixed(value))"), "Improve on the fix", CHILD)
    one.ok("export", CHILD)
    return one


def source(workspace, name=CHILD):
    return workspace.applied("toy/lib.py", name)


def outcomes(outcome):
    return [(row["name"], row["outcome"]) for row in outcome.json["series"]]


@pytest.mark.slow
def test_the_parents_patches_are_on_both_sides_and_make_evidence_stale(ws, upstream):
    ws.toml.parent.rename(ws.series.with_name("parent"))
    ws.ok("new", "toy/fix", "--pin", "main")
    ws.set(depends_on="parent")
    ws.ok("import", "toy/fix", upstream.patch(({"toy/more.py": "x = 1\n"}, "Add more")))
    body = "assert toy.FIXED, 'no parent'\nimport toy.more"
    assert ws.validate(body, fails_with="toy.more").validation["verdict"] == "fixed"
    assert "reviewed on their own:\n\n- Divide by the size" in ws.description()
    replace(next(ws.series.with_name("parent").glob("*.patch")), "/ size", "/ (size or 1)")
    assert "parent patch toy/parent/0001" in ws.fails(1, "describe", "toy/fix")


def test_a_childs_export_holds_only_its_own_commits(stack):
    assert stack.settings(CHILD)["patches"] == ["0001-improve-on-the-fix.patch"]
    checkout = stack.checkout.with_name("child")
    assert git(checkout, "log", "--format=%s", "pin..parent") == "Mend the second function"
    git(checkout, "reset", "--soft", "pin")
    git(checkout, "commit", "-m", "Both in one")
    assert "starts at the parent" in stack.fails(2, "export", CHILD)


@pytest.mark.parametrize("check", [True, False])
def test_naming_a_child_rebases_its_parent_first(stack, up, check):
    newer = up.commit(lib(first="newer"))
    outcome = stack.ok("rebase", CHILD, *["--check"] * check)
    assert outcomes(outcome) == [("toy/fix", "clean"), (CHILD, "clean")]
    assert (stack.settings(CHILD)["pin"]["commit"] == newer) != check
    assert ("newer" in source(stack)) != check
    assert not list(stack.root.rglob("*.mbox"))


def test_a_landed_parent_drops_out(stack, up):
    up.commit(lib(second="fixed(value)"))
    stack.ok("rebase", "toy/fix")
    assert source(stack) == lib(second="better(fixed(value))")["toy/lib.py"]
    assert outcomes(stack.ok("rebase")) == [("toy/fix", "landed"), (CHILD, "clean")]
    assert "depends_on" not in stack.settings(CHILD)
    assert source(stack) == lib(second="better(fixed(value))")["toy/lib.py"]


def test_a_grandchild_moves_down_to_the_series_below_its_landed_parent(one, up):
    for name, parent in (("toy/b", "fix"), ("toy/a", "b")):
        one.start(up, ({name: "x\n"}, f"Add {name}"), name=name)
        one.set(name, depends_on=parent)
    up.commit({"toy/b": "x\n"})
    assert outcomes(one.ok("rebase")) == [
        ("toy/fix", "clean"),
        ("toy/b", "landed"),
        ("toy/a", "clean"),
    ]
    assert one.settings("toy/a")["depends_on"] == "toy/fix"
    assert "fixed" in source(one, "toy/a")
    assert "fixed" in source(one, "toy/b")


def test_a_parent_that_was_retired_as_landed_drops_out_too(one, up):
    one.start(up, (lib(third="mine"), "Third"), name=CHILD)
    one.set(CHILD, depends_on="fix")
    up.commit(lib(second="their_way(value)"))
    assert CHILD in one.ok("retire", "toy/fix", "--as", "landed").row["notes"][0]
    assert outcomes(one.ok("rebase")) == [(CHILD, "clean")]
    assert source(one) == lib(second="their_way(value)", third="mine")["toy/lib.py"]


@pytest.mark.slow
def test_a_child_waits_for_its_parents_conflict_and_stays_whole_through_its_own(stack, up):
    old = source(stack)
    up.commit(lib(second="theirs(value)"))
    outcome = stack.run("rebase")
    assert (outcome.code, outcome.rows[CHILD]["blocked_by"]) == (3, "toy/fix")
    write(stack.checkout, lib(second="fixed(theirs(value))"))
    git(stack.checkout, "add", "-A")
    assert outcomes(stack.run("rebase", "--continue")) == [
        ("toy/fix", "clean"),
        (CHILD, "conflict"),
    ]
    stack.ok("rebase", "--abort")
    stack.ok("clean", "--cache")
    assert source(stack) == old
    assert "another pin" in stack.ok("apply", CHILD).row["notes"][0]

    stack.run("rebase")
    checkout = stack.checkout.with_name("child")
    write(checkout, lib(second="better(fixed(theirs(value)))"))
    git(checkout, "add", "-A")
    stack.ok("rebase", "--continue")
    assert source(stack) == lib(second="better(fixed(theirs(value)))")["toy/lib.py"]
    assert not list(stack.root.rglob("*.mbox"))


@pytest.mark.slow
def test_a_child_follows_an_edit_of_its_parent_by_a_merge(stack):
    stack.ok("apply", "toy/fix")
    stack.commit({"harmless": "x\n"})
    assert stack.ok("export", "toy/fix").row["notes"] == []
    assert not list(stack.root.rglob("*.mbox"))
    stack.commit({"toy/lib.py": source(stack, "toy/fix").replace("second_step_1", "near")})
    (note,) = stack.ok("export", "toy/fix").row["notes"]
    assert "Follow the parent" in stack.fails(3, "apply", CHILD)
    stack.ok(*note.split("`")[1].split()[1:])
    assert "near(" in source(stack)
    assert "better(" in source(stack)


@pytest.mark.parametrize(
    ("parent", "cause"),
    [
        (CHILD, "cycle: toy/fix -> toy/child -> toy/fix"),
        ("toy/chlid", "Did you mean 'toy/child'"),
        ("other/x", "another upstream"),
        (["a", "b"], "one parent"),
    ],
)
def test_a_bad_parent_is_named(stack, parent, cause):
    stack.set(depends_on=parent)
    assert cause in stack.fails(2, "apply", "toy/fix")
    assert stack.run("rebase").code == 2


def test_a_child_that_undoes_part_of_an_unlanded_parent_has_not_landed(stack, up):
    checkout = stack.checkout.with_name("child")
    git(checkout, "reset", "--hard", "parent")
    stack.commit(lib(third="better"), "Mend the third in place of the second", CHILD)
    stack.ok("export", CHILD)
    up.commit(lib(third="better"))
    assert outcomes(stack.ok("rebase")) == [("toy/fix", "clean"), (CHILD, "clean")]
    assert source(stack) == lib(third="better")["toy/lib.py"]


def test_new_can_stack_a_series_on_its_parents_pin(one, up):
    pin = one.settings()["pin"]
    up.commit({"README": "later\n"})
    one.ok("new", "toy/top", "--depends-on", "toy/fix")
    assert (one.settings("toy/top")["pin"], one.settings("toy/top")["depends_on"]) == (pin, "fix")
    assert "fixed(value)" in one.applied("toy/lib.py", "toy/top")
    assert "no series toy/nope" in one.fails(2, "new", "toy/other", "--depends-on", "nope")
    assert "--pin" in one.fails(2, "new", "toy/other")


def test_a_child_waits_for_an_edited_parent_until_that_is_retired(one, up):
    one.start(up, (lib(third="mine"), "Third"), name=CHILD)
    one.set(CHILD, depends_on="fix")
    up.commit(lib(second="fixed(value)"))
    edited = up.commit(lib(second="edited(value)"))
    waiting = one.run("rebase")
    assert (waiting.code, waiting.rows[CHILD]["blocked_by"]) == (3, "toy/fix")
    one.ok("rebase", "toy/fix", "--onto", f"{edited}~1")
    assert outcomes(one.ok("rebase")) == [("toy/fix", "edited"), (CHILD, "clean")]
    assert "depends_on" not in one.settings(CHILD)
