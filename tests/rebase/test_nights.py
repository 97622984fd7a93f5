"""A check that goes on from last night's answers says what a check with no cache says."""

from support import git, lib, module

FIX = lib(second="fixed(value)")
MOVED = module("second")


def check_each_night(workspace, monkeypatch, tmp_path, nights):
    """Each night is a function that changes upstream. Returns each night's row."""
    rows = []
    for number, night in enumerate(nights):
        night()
        rows.append(workspace.run("rebase", "--check", "toy/fix").row)
        with monkeypatch.context() as fresh:
            fresh.setenv("UPSTREAMER_CACHE", str(tmp_path / f"fresh-{number}"))
            assert workspace.run("rebase", "--check", "toy/fix").row == rows[-1]
    return rows


def test_a_landing_is_followed_through_edits_reverts_and_a_force_push(
    one, up, monkeypatch, tmp_path
):
    def force_push():
        git(up.path, "reset", "-q", "--hard", "HEAD~4")
        up.commit({"README": "rewritten\n"})

    nights = [
        lambda: up.commit({"README": "elsewhere\n"}),
        lambda: up.commit(FIX),
        lambda: up.commit({"README": "elsewhere again\n"}),
        lambda: up.commit(lib(second="better(value)")),
        lambda: up.commit(lib()),
        force_push,
    ]
    rows = check_each_night(one, monkeypatch, tmp_path, nights)
    outcomes = ["clean", "landed", "landed", "edited", "clean", "clean"]
    assert [row["outcome"] for row in rows] == outcomes
    assert [bool(row["taken_back_in"]) for row in rows[-2:]] == [True, False]


def test_a_function_is_followed_from_file_to_file(one, up, monkeypatch, tmp_path):
    nights = [
        lambda: up.commit({"toy/lib.py": module("first", "third"), "toy/a.py": MOVED}),
        lambda: up.commit({"toy/lib.py": module("first", third="edited")}),
        lambda: up.commit({"toy/a.py": None, "toy/b.py": f"import os\n{MOVED}"}),
    ]
    rows = check_each_night(one, monkeypatch, tmp_path, nights)
    places = [[move["path"] for move in row["conflicts"][0]["moved"]] for row in rows]
    assert places == [["toy/a.py"], ["toy/a.py"], ["toy/b.py"]]
