import re

import pytest

from support import FIXED, html, write
from support.reviewing import unfolded


def test_it_has_the_prose_table_failure_logs_hardware_command_and_what_did_not_run(ws, tmp_path):
    write(ws.series, {"description.md": "# A title\r\n\r\nMy {{ own }} words.\r\n"})
    ws.add_validation(name="gpu", device="cuda", shows="The stream waits.")
    body = "print(sys.executable, toy.__file__, os.__file__, os.getcwd(), os.environ['HOME'])\n"
    ws.validate(body + "assert toy.FIXED or RANK == 0, 'the bug in ' + __file__")
    text = ws.description()
    page = html(text)
    assert text.startswith(
        "# A title\n\n> **This is proven on CPU; cuda not run.**\n\nMy {{ own }} words.\n"
    )
    assert re.search(
        r"2 ranks on CPU</td>\s*<td>fails</td>\s*<td>passes</td>\s*<td><strong>fixed", page
    )
    assert "fails on rank 1" in text
    assert "AssertionError: the bug in validation/toy/cpu.py" in page.split("<details>")[0]
    assert re.findall(r"<summary>Logs, (\w+)|Rank (\d), exit", page) == [("before", ""), ("", "1")]
    assert re.search(r"Hardware: CPU only.*torch 2\.", text)
    assert "torch.distributed.run --standalone --nproc-per-node=2 validation/toy/cpu.py" in text
    assert "The GPU check `gpu` did not run: it needs 2 CUDA devices" in text
    assert "No expected failure was declared" in text
    assert tmp_path.name not in text
    assert not re.search(r"""[\s"']/\w+/""", text)


@pytest.mark.slow
def test_log_text_stays_text_and_a_flood_keeps_the_failure(ws):
    body = r"""
        os.write(1, b"```\n</details><script>x</script> \x1b[31m@name\x1b[0m {{ 7 * 7 }} \xff\n")
        os.write(1, b"noise\n" * 600_000)
        assert toy.FIXED, "the bug ``` | <b>"
    """
    ws.validate(body, ranks=4)
    text = ws.description()
    page = html(text)
    assert len(text) <= 65_536
    assert "&lt;/details&gt;&lt;script&gt;x&lt;/script&gt; @name {{ 7 * 7 }}" in page
    assert "AssertionError: the bug ``` | &lt;b&gt;" in page
    assert page.count("<details>") == page.count("</details>") == 3
    assert "characters cut" in text


@pytest.mark.slow
def test_a_failed_series_says_so_first(ws):
    ws.add_validation("assert not toy.FIXED, 'broke it'", shows="It works.")
    assert ws.run("run").code == 1
    text = ws.description()
    assert text.split("\n")[2].startswith("> **Validation failed.**")
    assert "What it is meant to show: It works." in text
    assert "After, it fails on ranks 0, 1" in text


def test_an_unproven_series_says_so_first_and_names_no_hardware(ws):
    ws.validate(device="cuda")
    text = ws.description()
    assert text.split("\n")[2].startswith("> **Unproven.**")
    assert "Hardware" not in text


def test_local_paths_and_tokens_are_cut_from_what_the_author_wrote(ws):
    write(ws.series, {"description.md": "<!-- note -->\n# Title\n\nSee /home/me/job/log.txt"})
    ws.validate(device="cuda", shows="In /mnt/me/x", env={"HF_TOKEN": "hf_x", "TOKENS": "8"})
    outcome = ws.ok("describe", "toy/fix")
    assert (outcome.row["title"], "your prose" in outcome.err) == ("Title", True)
    text = ws.description()
    assert "See .../log.txt" in text
    assert "TOKENS=8" in text
    assert not re.search("/me/|hf_x", text)


def test_a_template_in_the_workspace_wins_and_can_extend_ours(ws):
    ws.validate(device="cuda")
    template = '{% extends "packaged/description.md.j2" %}\n{% block reproduce %}BODY{% endblock %}'
    write(
        ws.root, {"templates/description.md.j2": template.replace("BODY", "Ask {{ series.name }}")}
    )
    assert ws.description().endswith("Ask toy/fix\n")
    for broken in ("{{ mistyped }}", "{% if %}", "{{ 1 | code }}"):
        write(ws.root, {"templates/description.md.j2": template.replace("BODY", broken)})
        assert "description.md.j2, line 2" in ws.fails(2, "describe", "toy/fix")


@pytest.mark.slow
def test_stand_ins_are_disclosed_and_are_no_input(ws):
    ws.validate(ranks=1)
    with ws.toml.open("a") as file:
        file.write('stand_ins = ["The kernel is\\nPython code."]\n')
    assert "- Stand-in, not the real thing: The kernel is Python code.\n" in ws.description()


def test_an_override_names_no_path_of_another_machine(ws):
    ws.add_validation(device="cuda")
    ws.run("validate", "--env", "DATA=/cluster-disk/someone/set")
    text = ws.description()
    assert "DATA=.../set PYTHONPATH=. python" in text
    assert "someone" not in text


def test_a_code_block_that_the_prose_leaves_open_is_closed(ws):
    write(ws.series, {"description.md": "```one line```\n\n````py\nx = 1\n```"})
    ws.validate(device="cuda")
    assert "x = 1\n```\n</code></pre>\n<h2>Validation</h2>" in html(ws.description())


OUR_WORDS = r"(?i)\b(upstreamer|series|sides?|proof|guard|pin|evidence|verdict|holds|todo)\b"
SPAWNING = """
import multiprocessing, os, torch.distributed as dist, toy
from torch.testing._internal.distributed.fake_pg import FakeStore

def join(rank, size, file):
    dist.init_process_group("gloo", f"file://{file}", rank=rank, world_size=size)
    dist.barrier()
    dist.destroy_process_group()

def test_pool(tmp_path):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.starmap(join, [(rank, 3, tmp_path / "store") for rank in range(3)], chunksize=1)

def test_fake():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=512)
    dist.destroy_process_group()
"""
OLD_TESTS = "import toy\n\ndef test_one(): pass\ndef test_two(): pass\ndef test_broken(): 1 / 0\n"
META = """Divide by the size (#12)

Summary:
Pull Request resolved: https://example.org/toy/pull/12

The sum was never turned into a mean, because the division was lost when the
two functions were joined.

Test Plan: buck test //toy

Reviewed By: someone

Differential Revision: D123
"""


@pytest.mark.slow
def test_with_no_prose_the_first_screen_has_cause_fix_and_result_in_plain_words(empty, upstream):
    upstream.commit({"tests/test_old.py": OLD_TESTS, "pytest.ini": "[pytest]\n"})
    tests = {
        "tests/test_mean.py": "import toy\n\ndef test_mean():\n    assert toy.FIXED, 'no mean'\n",
        "tests/test_new.py": "from toy.more import X\n\ndef test_x(): pass\n",
    }
    empty.start(upstream, ({"toy/__init__.py": FIXED, "toy/more.py": "X = 1\n", **tests}, META))
    once = {"once": True, "ranks": 1}
    empty.add_table("new", role="new", pytest=["tests/test_new.py"], **once)
    leaving_out = ["--deselect", "tests/test_old.py::test_broken"]
    empty.add_table("guard", role="guard", pytest=["tests/test_old.py"], args=leaving_out, **once)
    assert empty.run("validate").row["result"] == "unproven"
    shown = unfolded(empty.description())
    assert "Unproven. No test that was run shows a bug that this change fixes." in shown
    assert "test_x CPU cannot run: it uses what this adds passes the new code passes" in shown
    assert not re.search("fails|fixed", shown)

    empty.add_table("proof", pytest=["tests/test_mean.py::test_mean"], repeat=2, **once)
    empty.add_table("cuda", pytest=["tests/test_gpu.py::T::test_a"], device="cuda", once=True)
    empty.ok("validate")
    text = empty.description()
    shown = unfolded(text)
    assert "lost when the two functions were joined.\n" in text
    assert "Without this change, test_mean fails: File" in shown
    assert re.search("AssertionError: no mean .* With this change, it passes\\.", shown)
    assert "2 tests in test_old.py CPU passes passes still passes" in shown
    assert "The GPU check of test_a did not run: it needs 2 CUDA devices" in shown
    assert len(shown) < 1000
    assert "buck test" in text
    assert "buck test" not in shown
    assert "Not included: `tests/test_old.py::test_broken`" in text
    assert not re.search(f"{OUR_WORDS}|Summary:|Reviewed By|D123|resolved: |Fisher|2 of 2", text)


@pytest.mark.slow
def test_the_ranks_are_those_that_really_ran(ws):
    write(ws.root, {"validation/toy/test_it.py": SPAWNING})
    for name, chosen in {"pool": "::test_pool", "fake": "::test_fake", "both": ""}.items():
        ws.add_table(name, pytest=[f"validation/toy/test_it.py{chosen}"], once=True, role="new")
    ws.run("validate")
    ran_on = re.findall(r"(?m)^\| [^|]+ \| ([^|(]*CPU)", ws.description())
    assert ran_on == ["3 ranks on CPU", "CPU", "up to 3 ranks on CPU"]


@pytest.mark.slow
def test_logs_that_only_repeat_the_error_are_left_out(ws):
    ws.validate("if toy.FIXED: print('all is well')\nassert toy.FIXED, 'the bug'")
    assert "<summary>Logs" not in ws.description()
