"""The page in headless Chromium. Screenshots stay in pytest's temporary folder."""

import itertools

import pytest

from support import replace, write
from support.browser import chromium
from support.reporting import MARKUP, Report, copy_series, eventful

pytestmark = pytest.mark.browser
# The lowest contrast, as WCAG defines it, between any text and what is behind it.
CONTRAST = """(() => {
    const parts = colour => colour.match(/[\\d.]+/g).map(Number);
    const light = colour => parts(colour).slice(0, 3)
        .map(v => v <= 10 ? v / 3294 : ((v / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, index) => sum + v * [0.2126, 0.7152, 0.0722][index], 0.05);
    const behind = node => {
        const colour = getComputedStyle(node).backgroundColor;
        return parts(colour)[3] === 0 ? behind(node.parentElement) : colour;
    };
    const texts = [...document.body.querySelectorAll('*')]
        .filter(node => [...node.childNodes].some(each => each.data?.trim()));
    return Math.min(...texts.map(node => {
        const style = getComputedStyle(node);
        const ratio = light(node.closest('svg') ? style.fill : style.color) / light(behind(node));
        return Math.max(ratio, 1 / ratio);
    }));
})()"""


def boxes(page, selector):
    return page.value(
        f"[...document.querySelectorAll({selector!r})].map(e => e.getBoundingClientRect().toJSON())"
    )


def test_the_page_works_offline_on_a_phone_and_a_desktop_in_light_and_dark(
    started, upstream, tmp_path
):
    eventful(started, upstream)
    long_name = f"toy/{'long' * 25}"
    for name in (long_name, "toy/broken"):
        copy_series(started, name)
    replace(started.root / "patches" / long_name / "series.toml", "ranks = 3", "ranks = 4")
    write(started.root, {"patches/toy/broken/series.toml": MARKUP})
    path = Report(started, code=2).path
    backgrounds = {}
    with chromium(tmp_path / "profile") as page:
        for width, scheme in itertools.product((375, 1280), ("light", "dark")):
            page.open(path, width, scheme)
            assert "rank 1 runs" not in page.value("document.body.innerText")
            page.value(
                "document.querySelectorAll('summary').forEach(e => e.parentNode.open || e.click())"
            )
            text = page.value("document.body.innerText")
            assert "rank 1 runs" in text
            assert MARKUP in text
            page.screenshot(tmp_path / f"report-{width}-{scheme}.png")

            assert page.value("document.querySelectorAll('script, img').length") == 0
            requests = page.seen("Network.requestWillBeSent")
            assert [each["request"]["url"] for each in requests] == [path.as_uri()]
            assert page.seen("Log.entryAdded") == []
            assert page.value("document.documentElement.scrollWidth") == width
            assert page.value(CONTRAST) >= 4.5
            assert "cuda not run" in text
            badges, cells = boxes(page, "td.result .badge"), boxes(page, "td.result")
            assert all(
                one["right"] <= cell["right"] for one, cell in zip(badges, cells, strict=True)
            )
            backgrounds[scheme] = page.value("getComputedStyle(document.body).backgroundColor")

            before, after = boxes(page, "[id='toy/fix'] .side")
            assert (after["left"] >= before["right"]) == (width > 375)
            hang, loss = boxes(page, "[id='toy/fix'] svg")
            assert before["left"] < hang["left"] < hang["left"] + 250 < hang["right"] < width
            assert min(hang["height"], loss["height"]) > 100
            page.value("document.querySelector('.overview a[href=\"#toy/fix\"]').click()")
            assert page.value("document.querySelector(':target h2').innerText") == "toy/fix"
        assert backgrounds["light"] != backgrounds["dark"]

        # Even a template that forgets to escape cannot make the page run anything.
        unsafe = "{% block footer %}<script>document.title = 'ran'</script>{% endblock %}"
        own = '{% extends "packaged/report.html.j2" %}' + unsafe
        write(started.root, {"templates/report.html.j2": own})
        page.open(Report(started, code=2).path, 375, "light")
        assert page.value("[document.scripts.length, document.title == 'ran']") == [1, False]
