"""A real Gitea, offline, on loopback."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from support import PROJECT, wait_for

_SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
LOCAL_ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[api]
DEFAULT_PAGING_NUM = 2
MAX_RESPONSE_ITEMS = 2
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    name = "gitea"

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.api = f"{self.url}/api/v1"
        self.tokens = {}

    @classmethod
    @contextmanager
    def running(cls):
        installed = PROJECT / ".venv/tools/gitea/bin/gitea"
        assert installed.exists(), "run these tests with `make test-forge`, which installs Gitea"
        with socket.create_server(("127.0.0.1", 0)) as free:
            server = cls(port := free.getsockname()[1])
        with tempfile.TemporaryDirectory(prefix="gitea-") as name:
            folder = Path(name)
            (folder / "app.ini").write_text(_SETTINGS.format(folder=folder, port=port))
            # Gitea refuses to run as root, and another user may not reach the project's folder.
            user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
            for path in (folder, folder / "app.ini"):
                os.chown(path, user.pw_uid, -1)
            gitea = [shutil.copy(installed, folder), "--config", folder / "app.ini"]
            env = {"HOME": name, "USER": user.pw_name, "PATH": os.defpath}
            options = {"user": user.pw_uid, "env": env, "cwd": folder, "text": True}
            with subprocess.Popen([*gitea, "web"], **options) as web:
                try:
                    wait_for(lambda: web.poll() is not None or server._answers())
                    for who in ("maintainer", "contributor", "rival"):
                        command = [*gitea, "admin", "user", "create", *_new_user(who)]
                        said = subprocess.check_output(command, **options)
                        server.tokens[who] = said.split("created... ")[1].split()[0]
                    yield server
                finally:
                    web.kill()

    def _answers(self):
        with suppress(requests.RequestException):
            return requests.get(f"{self.api}/version", timeout=5).ok
        return False

    def _post(self, path, fields):
        headers = {"Authorization": f"Bearer {self.tokens['maintainer']}"}
        return requests.post(self.api + path, json=fields, headers=headers, timeout=60)

    def create_repository(self, repo):
        fields = {"name": repo.partition("/")[2], "default_branch": "main"}
        self._post("/user/repos", fields).raise_for_status()

    def merge(self, repo, number):
        # It answers 405 until it has checked for conflicts.
        wait_for(lambda: self._post(f"/repos/{repo}/pulls/{number}/merge", {"Do": "merge"}).ok)


def _new_user(who):
    account = ["--username", who, "--email", f"{who}@example.org", "--must-change-password=false"]
    token = ["--access-token", "--access-token-scopes", "all"]
    return [
        *account,
        "--password",
        secrets.token_hex(12),
        *token,
        *["--admin"] * (who == "maintainer"),
    ]
