"""Local paths, users and hosts in text that will be public."""

import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from upstreamer.redaction.redactor import Redactor

FOLDERS = st.text(string.ascii_letters + string.digits + "_-", max_size=12).map("Q{}".format)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/my work/tree/toy/a.py"', 'File "toy/a.py"'),
        ("in /my work/tree.", "in .."),
        ("/opt/env/lib/python3.11/site-packages/torch/x.py:3", "site-packages/torch/x.py:3"),
        ("/usr/lib/python3.11/os.py", "python3.11/os.py"),
        ("../../../../acme/env/site-packages/torch/x.py:3", "site-packages/torch/x.py:3"),
        ("../../../acme/big client/x.py ../../data/x.pt", ".../x.py ../../data/x.pt"),
        ("data=/mnt/team/secret/set.bin", "data=.../set.bin"),
        ("a->/home/me/a [rank0]/tmp/x/b go.../mnt/x/c", "a->.../a [rank0].../b go....../c"),
        ("sqlite:////tmp/x/d.db '/home/A B/my data/x.pt'", "sqlite:///.../d.db '.../x.pt'"),
        ("loading /mnt/data/Project Nightjar/acme/x.pt now", "loading .../x.pt now"),
        ("/My Drive/our big client (old)/acme/x.pt ~/Big Client/x.pt", ".../x.pt ~/.../x.pt"),
        (r"cd /mnt/Research\ and\ Development/acme/run", "cd .../run"),
        (
            "/mnt/a/x.pt saved under out/b, /mnt/a/b to out/b",
            ".../x.pt saved under out/b, .../b to out/b",
        ),
        ("/mnt/a/b step 3/10, /mnt/a/b gave 5 it/s", ".../b step 3/10, .../b gave 5 it/s"),
        ("/data/2024 runs/Bob's set/Acme, Inc/x.pt", ".../x.pt"),
        ("pkg @ file:///srv/wheels/pkg.whl", "pkg @ .../pkg.whl"),
        ("https://me:token@example.org/a/b", "https://example.org/a/b"),
        ("a/b/c 1/2/3 x /2 /dev/null </b>", "a/b/c 1/2/3 x /2 /dev/null </b>"),
    ],
)
def test_local_paths_are_removed_and_other_slashes_stay(text, expected):
    assert Redactor({"/my work/tree": ""}).printed(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gpu-17.lab.example:4242:4242 [0] NCCL INFO", "<host>:4242:4242 [0] NCCL INFO"),
        ("max@gpu-17 took max(a, b) in gpu-170", "<user>@<host> took max(a, b) in gpu-170"),
        ("by peer [10.1.2.3]:80, not 127.0.0.1:80", "by peer [<address>]:80, not 127.0.0.1:80"),
        ("NCCL version 2.27.3.1", "NCCL version 2.27.3.1"),
        ("to 192.168.1.7. MASTER_ADDR=10.2.3.4", "to <address>. MASTER_ADDR=<address>"),
        ("to (10.2.3.4, 80), [::ffff:10.2.3.4]:80", "to (<address>, 80), [::ffff:<address>]:80"),
        ("[fd00:12::3]:80 fe80::1%eth0<0>", "[<address>]:80 <address>%eth0<0>"),
        ("curand 10.3.9.90 x[2048::2] [::1]:80", "curand 10.3.9.90 x[2048::2] [::1]:80"),
    ],
)
def test_users_and_hosts_are_removed_from_logs(text, expected):
    assert Redactor({"gpu-17": "<host>", "/home/max": "~"}).printed(text) == expected


def test_a_script_keeps_what_only_looks_like_a_local_path(tmp_path):
    script = "#!/usr/bin/env python\nget('/v1/chat/completions', '{}/data.bin')"
    assert Redactor({}).written(script.format(tmp_path)) == script.format("...")


def test_the_hash_of_a_secret_is_not_shown():
    assert Redactor({}).printed("--env A_KEY=<withheld 0a1b2c>") == "--env A_KEY=<withheld>"


@given(st.lists(FOLDERS, min_size=1, max_size=6))
@pytest.mark.parametrize("line", ["{}", 'File "{}", line 3', "--data={} --lr 3", "['{}']"])
def test_only_the_last_part_of_an_absolute_path_stays(line, folders):
    path = "/".join(["", *folders, "model.pt"])
    assert Redactor({}).printed(line.format(path)) == line.format(".../model.pt")
