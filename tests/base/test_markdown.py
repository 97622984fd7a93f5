import pytest

from upstreamer.base import markdown


@pytest.mark.parametrize(
    ("text", "title", "rest"),
    [
        ("# A title\n\nWords.", "A title", "Words."),
        ("<!-- a\n# note\n-->\n# Title #\nWords.", "Title", "<!-- a\n# note\n-->\nWords."),
        ("Words.\n\n# Later", None, "Words.\n\n# Later"),
        ("## Smaller", None, "## Smaller"),
    ],
)
def test_only_a_first_heading_of_the_top_level_is_the_title(text, title, rest):
    assert markdown.split_title(text) == (title, rest)


def test_boxes_are_those_that_a_reader_sees():
    text = "- [ ] Yes\r too\n\n```\n- [x] Yes\n```\n\n1. [X] Yes\n   - [ ] Yes\n-\n\n[x] No item"
    assert list(markdown.boxes(text)) == ["Yes  too", "Yes", "Yes\n1"]
    changed = markdown.with_boxes(text, {"Yes": False, "Yes\n1": True})
    assert changed == text.replace("[X] Yes\n   - [ ]", "[ ] Yes\n   - [x]")


@pytest.mark.parametrize(
    ("text", "added"), [("````\nx\n```", "\n````"), ("~~~\n~~~", ""), ("- a\n  ```", ""), ("", "")]
)
def test_a_code_block_is_closed_only_if_it_would_swallow_what_follows(text, added):
    assert markdown.with_code_closed(text) == text + added
