"""The Neuron series' settings, against what a Neuron machine has, without the plugin's tree."""

import pytest

from support import PROJECT, Workspace, write

pytestmark = pytest.mark.slow
SHIPPED = Workspace(PROJECT).settings("neuron/cross-entropy-wrapper")["validation"]
# As the real one does, it takes torch's only free device type when torch is imported.
PLUGIN = {
    "plugin.py": "import torch\ndef load(): torch.utils.rename_privateuse1_backend('neuron')\n",
    "plugin-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: plugin\nVersion: 1\n",
    "plugin-1.dist-info/entry_points.txt": "[torch.backends]\nplugin = plugin:load\n",
}


def test_the_simulated_device_starts_beside_an_installed_plugin(ws, tmp_path):
    write(tmp_path / "site", PLUGIN)
    simulation = (PROJECT / "validation/neuron/simulated_device.py").read_text()
    write(ws.root, {"validation/toy/simulated_device.py": simulation})
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    for name, env in {"plain": installed, "shipped": {**installed, **SHIPPED[0]["env"]}}.items():
        body = "import simulated_device\nsimulated_device.start()"
        ws.add_validation(body, name, role="guard", ranks=1, env=env)
    assert ws.run("validate", "toy/fix").verdicts == {"plain": "inconclusive", "shipped": "holds"}


def test_the_plugins_tests_run_without_xdist(empty, upstream):
    upstream.commit(
        {
            "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--dist=loadgroup"\n',
            "tests/test_toy.py": "import toy\ndef test_it(): assert toy.FIXED in (True, False)\n",
        }
    )
    empty.start(upstream, ({"README": "changed\n"}, "Change the README"))
    (options,) = {
        tuple(word for word in table["pytest"] if word.startswith("-")) for table in SHIPPED[1:]
    }
    for name, own in {"plain": (), "shipped": options}.items():
        arguments = [*own, "-p", "no:xdist", "tests/test_toy.py"]
        empty.add_table(name, role="guard", ranks=1, once=True, pytest=arguments)
    verdicts = empty.run("validate", "toy/fix").verdicts
    assert verdicts == {"plain": "inconclusive", "shipped": "holds"}
