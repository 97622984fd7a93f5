import re

import pytest

from support import html, write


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
        r"2 ranks on CPU</td>\s*<td>fails .*\s*<td>passes .*\s*<td><strong>fixed", page
    )
    assert "fails on rank 1" in text
    assert "AssertionError: the bug in validation/toy/cpu.py" in page.split("<details>")[0]
    assert page.count("<summary>Logs") == 2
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
