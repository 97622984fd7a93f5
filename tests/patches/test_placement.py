"""Which function a line is in, and where a hunk goes because of that."""

import pytest

from upstreamer.patches.diff import parse_diff
from upstreamer.patches.outline import Outline
from upstreamer.patches.placement import Source, place

PYTHON = b"""\
class Router:
    async def forward(
        self,
    ):
# a comment
        def inner():
            pass
        return inner
LIMIT = 1
"""
BLOCK = "    a;\n    x;\n    b;\n"
LONG = "a_long_name_" * 8


@pytest.mark.parametrize(
    ("path", "content", "index", "name"),
    [
        ("m.py", PYTHON, 0, "Router"),
        ("m.py", PYTHON, 4, "Router.forward"),
        ("m.py", PYTHON, 6, "Router.forward.inner"),
        ("m.py", PYTHON, 7, "Router.forward"),
        ("m.py", PYTHON, 8, None),
        ("m.py", PYTHON, 99, None),
        ("m.cu", b"static int sum(int x)\n{\n  return x;\n}\n", 2, "sum"),
        ("m.cu", b"int sum(int x);\n  x;\n", 1, None),
        ("m.h", b"class Comm : Base {\n  int size;\n};\n", 1, "Comm"),
    ],
)
def test_the_function_that_a_line_is_in(path, content, index, name):
    assert Outline(path, content).enclosing(index) == name


def start_of(path, heading, content, **options):
    """Where a hunk that says that it is at line 2 goes."""
    hunk = f"@@ -2,3 +2,3 @@ {heading}\n     a;\n-    x;\n+    y;\n     b;\n"
    diff, _ = parse_diff(f"diff --git a/{path} b/{path}\n{hunk}".encode())
    return place(diff.files[0], Source(path, content.encode()), **options).hunks[0].start


@pytest.mark.parametrize(
    ("path", "heading", "content", "start"),
    [
        ("m.py", "def two():", f"def one():\n{BLOCK}def two():\n{BLOCK}", 5),
        ("m.py", "class Two:", f"class One:\n{BLOCK}class Two:\n  def f():\n{BLOCK}", 6),
        ("m.c", "int two(void)", f"int one(void)\n{BLOCK}int two(void)\n{BLOCK}", 5),
        ("m.md", "Words (and more)", f"Words (and more)\n- item\n{BLOCK}", 2),
        ("m.py", f"def {LONG}"[:80], f"def {LONG}():\n{BLOCK}", 1),
        ("m.c", f"int f({LONG}"[:80], f"int f({LONG});\n{BLOCK}", 1),
    ],
    ids=["function", "class", "C", "prose", "cut name", "cut declaration"],
)
def test_a_hunk_goes_below_the_definition_that_it_names(path, heading, content, start):
    assert start_of(path, heading, content) == start


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("def one():\n    pass\n", "does not match"),
        (f"def two():\n{BLOCK}", "belongs in one, but matches only elsewhere"),
        (f"def one():\n{BLOCK}{BLOCK}", "matches in 2 places"),
        (f"def one():\n{BLOCK}{BLOCK.replace('x', 'y')}", "its result is there too"),
    ],
)
def test_a_hunk_without_exactly_one_place_is_refused(content, cause):
    with pytest.raises(ValueError, match=cause):
        start_of("m.py", "def one():", content)


def test_a_stored_hunk_stays_at_its_own_line_among_twins():
    assert start_of("m.py", "def one():", f"def one():\n{BLOCK}{BLOCK}", trust_numbers=True) == 1
