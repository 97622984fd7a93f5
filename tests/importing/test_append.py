import textwrap

import pytest

from support import FIXED, git, lib, replace, snapshot, write
from support.importing import tree
from upstreamer.patches.patch import parse_patches

TWINS = "".join(
    f"def {name}(values):\n" + "".join(f"    {letter} = 0\n" for letter in "abcxdef") + "\n\n"
    for name in ("first", "second")
)


def test_every_kind_of_change_gives_the_same_tree_here_and_through_git_am(empty, upstream):
    upstream.commit(
        {"moved": TWINS, "gone": "x\n", "dos": "a\r\nb\r\n", "bin": b"\0\1", "run": "x\n"}
    )
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    (upstream.path / "run").chmod(0o755)
    (upstream.path / "link").symlink_to("run")
    files = {"moved": None, "a b/caf\xe9": TWINS + "x", "gone": None, "dos": "a\r\nc\r\n"}
    patch = upstream.patch(
        ({**files, "bin": b"\0\2", "empty": ""}, "One"), ({"run": "-- \n"}, "Two")
    )
    assert len(empty.ok("import", "toy/fix", patch).row["imported"]) == 2
    empty.ok("apply", "toy/fix")
    assert tree(empty.checkout) == tree(upstream.path, "work")
    git(upstream.path, "am", "--keep-cr", *sorted(empty.series.glob("*.patch")))
    assert tree(upstream.path) == tree(upstream.path, "work")


def test_author_date_and_an_awkward_message_survive(started, upstream, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "T\xe9st, \xc5uthor")
    quoted = "diff --git a/README b/README\n--- a/README\n+++ b/README\n@@ -1 +1 @@\n-toy\n+debug"
    subject = (
        "[FSDP] A na\xefve subject that is long enough for git to fold it over two whole lines"
    )
    message = f"{subject}\n\nFrom here:\n\n{quoted}\n\n---\n>From\n# x\n\nSigned-off-by: T <t@x>"
    (stored,) = started.ok("import", "toy/fix", upstream.fix(message)).row["imported"]
    started.ok("apply", "toy/fix")
    show = ("log", "-1", "--format=%T %an %ae %aI%n%B")
    assert git(started.checkout, *show) == git(upstream.path, *show, "work")
    git(upstream.path, "am", stored)
    assert tree(upstream.path) == tree(upstream.path, "work")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_patch_saved_on_windows_reads_the_same(started, upstream, encoding):
    patch = upstream.fix()
    patch.write_bytes(patch.read_text().replace("\n", "\r\n").encode(encoding))
    started.ok("import", "toy/fix", patch)
    started.ok("apply", "toy/fix")
    assert (started.checkout / "toy/__init__.py").read_bytes() == FIXED.encode()


def test_an_empty_commit_is_left_out_with_a_note(started, upstream):
    patch = upstream.patch(({}, "Nothing"), ({"new": "x\n"}, "Something"))
    row = started.ok("import", "toy/fix", patch).row
    assert len(row["imported"]) == 1
    assert "Nothing" in row["notes"][0]


def test_series_toml_keeps_its_comments_and_line_ends(ws, upstream):
    ws.add_validation()
    replace(ws.toml, '.patch",', '.patch",  # the fix')
    before = ws.toml.read_text().splitlines()
    replace(ws.toml, "\n", "\r\n")
    ws.ok("import", "toy/fix", upstream.patch(({"new": "x\n"}, "More")))
    after = ws.toml.read_bytes().decode().split("\r\n")
    assert [line for line in after if line and line not in before] == ['    "0002-more.patch",']
    assert set(before) <= set(after)


def test_an_unlisted_file_is_not_overwritten(started, upstream):
    write(started.series, {"0001-divide-by-the-size.patch": "mine"})
    started.ok("import", "toy/fix", upstream.fix())
    assert (started.series / "0001-divide-by-the-size.patch").read_text() == "mine"
    assert "does not list 0001" in started.ok("doctor").row["detail"]


@pytest.mark.parametrize(
    ("upstream_has", "lands"),
    [
        ("# moved\n" * 10 + TWINS, True),  # first() is now where second() was
        (TWINS.split("def second")[0], False),
    ],
)
def test_a_hunk_never_lands_in_a_look_alike(empty, upstream, upstream_has, lands):
    def fixed(text):
        return "x = 1".join(text.rsplit("x = 0", 1))

    upstream.commit({"twins.py": TWINS})
    patch = upstream.patch(({"twins.py": fixed(TWINS)}, "Fix second"))
    upstream.commit({"twins.py": upstream_has})
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    if lands:
        empty.ok("import", "toy/fix", patch)
        empty.ok("apply", "toy/fix")
        assert (empty.checkout / "twins.py").read_text() == fixed(upstream_has)
    else:
        assert "belongs in second" in empty.fails(3, "import", "toy/fix", patch)


@pytest.mark.parametrize(
    ("spoil", "code", "cause"),
    [
        (lambda text: "", 2, "empty"),
        (lambda text: "<!DOCTYPE html>", 2, "HTML"),
        (lambda text: "Some words.\n", 2, "not a patch"),
        (lambda text: text[: text.index("+FIXED")], 2, "truncated"),
        (lambda text: text[: text.index("diff --git a/toy")], 2, "truncated"),
        (lambda text: text[: text.index("\n---\n")], 2, "truncated"),
        (lambda text: text.replace("toy/__init__", "../out"), 2, "../out.py"),
        (lambda text: text.replace("toy/__init__", ".git/x"), 2, ".git"),
        (lambda text: text.replace("diff --git a/toy", "stray\ndiff --git a/toy"), 2, "stray"),
        (lambda text: text.replace("FIXED = ", "OTHER = "), 3, "toy/__init__.py"),
        (lambda text: text.replace("toy/__init__", "toy/absent"), 3, "absent.py does not exist"),
    ],
)
def test_a_bad_file_is_refused_and_none_of_the_files_is_imported(
    started, upstream, spoil, code, cause
):
    good = upstream.patch(({"new": "x\n"}, "Good"))
    bad = upstream.patch(({"README": "more\n", "toy/__init__.py": FIXED}, "Bad"))
    bad.write_text(spoil(bad.read_text()))
    before = snapshot(started.root)
    assert cause in started.fails(code, "import", "toy/fix", good, bad)
    assert snapshot(started.root) == before


def test_a_patch_cut_off_anywhere_is_refused_or_whole(upstream):
    data = upstream.patch(({"README": "more\n", "toy/__init__.py": FIXED}, "Fix")).read_bytes()
    whole = parse_patches(data)
    accepted = []
    for length in range(len(data)):
        try:
            accepted.append((length, parse_patches(data[:length])))
        except ValueError:
            continue
    assert accepted
    assert [length for length, patches in accepted if patches != whole] == []


def test_a_patch_that_is_already_there_is_refused(ws, upstream):
    assert "already applied" in ws.fails(2, "import", "toy/fix", upstream.fix())


def test_a_setup_patch_needs_a_known_validation_and_must_fit_both_sides(ws, upstream):
    ws.add_validation()
    clash = upstream.patch(({"toy/__init__.py": "FIXED = None\n"}, "Clash"))
    before = snapshot(ws.root)
    assert "Did you mean 'cpu'" in ws.fails(2, "import", "toy/fix", clash, "--setup", "cpus")
    assert "after side" in ws.fails(3, "import", "toy/fix", clash, "--setup", "cpu")
    assert snapshot(ws.root) == before


def test_the_author_is_not_replaced_by_the_sender(started, upstream):
    patch = upstream.patch(
        ({"new": "x\n"}, "Add\n\nWhy."), options=["--from=Sender <s@example.org>"]
    )
    started.ok("import", "toy/fix", patch)
    started.ok("apply", "toy/fix")
    assert git(started.checkout, "log", "-1", "--format=%an: %b") == "Test Author: Why."


def test_a_twin_method_is_not_patched_by_a_second_import_or_after_the_pin_is_edited(
    empty, upstream
):
    methods = "class Both:\n" + textwrap.indent(TWINS, "    ")
    old_pin = upstream.commit({"twins.py": methods})
    patch = upstream.patch(({"twins.py": methods.replace("x = 0", "x = 1", 1)}, "Fix first"))
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    empty.ok("import", "toy/fix", patch)
    assert "already applied" in empty.fails(2, "import", "toy/fix", patch)

    swapped = methods.replace("first", "new").replace("second", "first")
    replace(empty.toml, old_pin, upstream.commit({"twins.py": swapped}))
    empty.ok("apply", "toy/fix")
    assert "x = 1" in (empty.checkout / "twins.py").read_text().split("def first")[1]


def test_a_twin_function_in_c_is_not_patched(empty, upstream):
    source = TWINS.replace("def ", "int ").replace(":", " {")
    upstream.commit({"twins.cu": source})
    patch = upstream.patch(({"twins.cu": source.replace("x = 0", "x = 1", 1)}, "Fix first"))
    upstream.commit({"twins.cu": source.replace("x = 0", "x = 9", 1)})
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    assert "belongs in first" in empty.fails(3, "import", "toy/fix", patch)


def test_a_setup_patch_for_two_validations_is_stored_once(ws, upstream):
    patch = upstream.patch(({"ready.py": "X = 1\n"}, "Get ready"))
    for name in ("first", "second"):
        ws.add_validation(name=name)
        ws.ok("import", "toy/fix", patch, "--setup", name)
    assert [table["setup"] for table in ws.settings()["validation"]] == [
        ["setup/0001-get-ready.patch"]
    ] * 2
    assert len(list(ws.series.glob("setup/*"))) == 1


@pytest.mark.slow
def test_a_setup_patch_follows_a_file_that_the_fix_renames_and_edits(empty, up):
    moved = {"toy/lib.py": None, "toy/core.py": lib(first="fixed")["toy/lib.py"]}
    empty.start(up, (moved, "Move and mend"))
    body = """
        import pathlib
        (source,) = (path for path in pathlib.Path(toy.__file__).parent.glob("[lc]*.py"))
        assert "shim" in source.read_text(), "no setup"
        assert "fixed" in source.read_text(), "the bug"
    """
    empty.add_validation(body, ranks=1, fails_with="the bug")
    empty.ok("import", "toy/fix", up.patch((lib(third="shim"), "Shim")), "--setup", "cpu")
    assert empty.ok("validate").validation["verdict"] == "fixed"


@pytest.mark.slow
def test_a_setup_patchs_new_file_follows_a_folder_that_the_fix_renames(empty, up):
    up.commit({"old/a.py": "a = 1\n"})
    empty.start(up, ({"old/a.py": None, "new/a.py": "a = 1\n"}, "Move"))
    empty.add_validation("assert os.path.exists('new/shim.py')", ranks=1)
    empty.ok("import", "toy/fix", up.patch(({"old/shim.py": "x\n"}, "Shim")), "--setup", "cpu")
    assert empty.ok("validate").validation["verdict"] == "fixed"
