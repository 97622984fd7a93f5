"""A shipped proof under plain torchrun, on the installed wheel of a real release."""

import pytest

pytestmark = [pytest.mark.usefixtures("real_index"), pytest.mark.examples]
# `shell` only lends a throwaway environment with torch and torchrec's dependencies. The proof runs
# outside its tree and without its variables, so it can import only what pip has installed.
INSTALL_AND_RUN = """
unset PYTHONPATH; cd "$1" && pip install --quiet --no-deps "$2" > log 2>&1 &&
env -i PATH="$PATH" HOME="$HOME" torchrun --standalone --nproc-per-node=2 "$3" >> log 2>&1
"""


def test_the_installed_wheel_passes_the_proof_that_its_release_fails(empty, tmp_path):
    empty.ok("init", "--examples")
    wheel = empty.ok("combine", "torchrec", "--wheel", tmp_path / "dist").json["wheel"]
    proof = empty.root / "validation/torchrec/empty_batch.py"

    def run_on(requirement):
        command = ("sh", "-c", INSTALL_AND_RUN, "sh", tmp_path, requirement, proof)
        code = empty.run("shell", "torchrec/empty-batch", "--before", "--", *command).code
        return code, (tmp_path / "log").read_text()

    code, log = run_on(wheel)
    assert code == 0, log
    code, log = run_on("torchrec==1.8.0")
    assert code != 0
    assert "cannot reshape tensor of 0 elements" in log
