"""Which lines of a change are still in place."""

import pytest

from upstreamer.rebase.landing.lines import differences, follow_span, lines_left


def source(text):
    """`f: a b; g: c` is two functions, whose lines call a, b and c."""
    functions = (part.split(":") for part in text.split(";"))
    return "\n".join(
        f"def {name.strip()}():\n" + "".join(f"    {call}()\n" for call in body.split())
        for name, body in functions
    ).encode()


@pytest.mark.parametrize(
    ("now", "left"),
    [
        ("f: gather wait scale; g: gather wait", 1),
        ("f: collect wait double; g: gather wait", 1),
        ("f: gather log wait log scale; g: gather wait", 1),
        ("g: gather wait; f: gather wait scale", 1),
        ("renamed: gather wait scale; g: gather wait", 1),
        ("f: gather wait scale; g: gather", 1),
        ("f: gather double; g: gather wait", 0),
        ("f: gather scale wait; g: gather wait", 0),
        ("f: wait gather scale; g: gather wait", 0),
        ("g: gather wait", 0),
        ("h: other wait more; g: gather wait", 0),
    ],
)
def test_an_added_line_counts_only_in_its_place(now, left):
    old, new = "f: gather scale; g: gather wait", "f: gather wait scale; g: gather wait"
    assert lines_left("m.py", source(old), source(new), source(now)) == (left, 1)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("collect double", 1),
        ("gather log scale", 1),
        ("gather barrier double", 0),
        ("gather scale barrier", 0),
        ("gather dist.barrier scale", 0),
    ],
)
def test_a_removed_line_counts_until_it_returns(body, left):
    old, new = source("f: gather barrier scale"), source("f: gather scale")
    assert lines_left("m.py", old, new, source(f"f: {body}")) == (left, 1)


def test_a_decorator_belongs_to_its_function():
    old = source("f: a; g: b")
    new, moved = (old.replace(b"def " + name, b"@no_grad\ndef " + name) for name in (b"f", b"g"))
    assert [lines_left("m.py", old, new, now)[0] for now in (new, moved)] == [1, 0]


def test_a_new_function_stays_whole_when_a_look_alike_beside_it_goes():
    old, new, now = source("f: a b c"), source("f: a b c; g: a b c"), source("g: a b c")
    assert lines_left("m.py", old, new, now) == (4, 4)


def test_one_of_two_equal_lines_is_not_taken_for_the_added_one():
    old, new = source("f: a wait b"), source("f: a wait wait b")
    assert lines_left("m.py", old, new, source("f: a wait c")) == (0, 1)


@pytest.mark.parametrize(
    ("new", "span", "touched"),
    [
        ("xxabcdef", range(4, 6), False),
        ("abcdXYZ", range(2, 4), False),
        ("aXcdef", range(2, 4), False),
        ("abcxdef", range(2, 5), True),
        ("abXdef", range(2, 4), True),
        ("aXYZdef", range(4, 5), True),
        ("af", range(0), True),
    ],
)
def test_a_span_is_followed_through_an_edit(new, span, touched):
    before, after = ([letter.encode() for letter in text] for text in ("abcdef", new))
    assert follow_span(range(2, 4), differences(before, after), after) == (span, touched)
