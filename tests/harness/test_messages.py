"""The files through which the harness's processes talk."""

import subprocess
import sys

from upstreamer.harness.shared.messages import Tail

WRITES_BYTE_BY_BYTE = """
import sys
with open(sys.argv[1], "ab", buffering=0) as file:
    for byte in b"a whole line\\n" * 20_000:
        file.write(bytes([byte]))
"""


def test_a_line_that_is_read_while_it_is_written_arrives_whole(tmp_path):
    tail, lines = Tail(tmp_path / "events"), []
    command = [sys.executable, "-c", WRITES_BYTE_BY_BYTE, tmp_path / "events"]
    with subprocess.Popen(command) as writer:
        while writer.poll() is None:
            lines += tail.lines()
    lines += tail.lines()
    assert (set(lines), len(lines)) == ({b"a whole line\n"}, 20_000)
