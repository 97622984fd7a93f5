"""A real sshd on loopback. Its logins have their own home, and only Python, git and a shell."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import tomlkit

from support import stand_in, write

PROGRAM = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class Box:
    """It starts an sshd for each connection, as inetd does, so no port can be taken meanwhile."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.home, self.bin = folder, folder / "home", folder / "home/bin"
        self.shared = self.home / "upstreamer-work"
        self.logins, self.is_reachable = 0, True
        self._connections = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._accepting = threading.Thread(target=self._accept)

        # A login may print, and need not end its line.
        write(self.home, {".bashrc": "printf 'Welcome to the box'\n"})
        self.set_login_path(self.bin)
        write(self.bin, {"python3": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'})
        (self.bin / "python3").chmod(0o755)
        for name in ("sh", "bash", "env", "git"):
            (self.bin / name).symlink_to(shutil.which(name))
        for name in ("tmp", "index"):
            (self.home / name).mkdir()
        for key in ("host-key", "user-key"):
            subprocess.run(
                ["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / key], check=True
            )
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.set_variables()
        settings = f"""
            Host box
                HostName 127.0.0.1
                Port {self._listener.getsockname()[1]}
                IdentityFile "{folder}/user-key"
                IdentitiesOnly yes
                HostKeyAlias box
                UserKnownHostsFile "{folder}/known-hosts"
                BatchMode yes
                SendEnv GH_TOKEN SENT_*
                RequestTTY force
                RemoteCommand tmux attach
        """
        known = f"box {(folder / 'host-key.pub').read_text()}"
        write(folder, {"ssh-config": settings, "known-hosts": known})
        # ssh finds the user's settings by the account's home, and not by $HOME.
        ssh = shlex.join([shutil.which("ssh"), "-F", str(folder / "ssh-config")])
        stand_in(monkeypatch, folder, "ssh", f'exec {ssh} "$@"')

    def set_variables(self, **more):
        variables = {
            "HOME": self.home,
            "PATH": self.bin,
            "TMPDIR": self.home / "tmp",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": 1,
            "PIP_FIND_LINKS": self.home / "index",
            "PYTHONHASHSEED": 0,
            **more,
        }
        settings = f"""
            HostKey "{self.folder}/host-key"
            AuthorizedKeysFile "{self.folder}/user-key.pub"
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            AcceptEnv GH_TOKEN SENT_*
            SetEnv {" ".join(f'"{name}={value}"' for name, value in variables.items())}
        """
        write(self.folder, {"sshd-config": settings})

    def set_login_path(self, *folders):
        write(self.home, {".bash_profile": f"PATH={shlex.quote(':'.join(map(str, folders)))}\n"})

    def add_profile(self, ws, **keys):
        table = {"name": "box", "ssh": "box", **keys}
        write(ws.root, {"clusters.toml": tomlkit.dumps({"format": 1, "cluster": [table]})})

    @property
    def job_folders(self):
        return sorted(self.shared.glob("upstreamer-jobs/*"))

    def drop_connections(self):
        for connection, _ in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        command = [PROGRAM, "-i", "-f", self.folder / "sshd-config", "-E", self.folder / "sshd.log"]
        with suppress(OSError):
            while connection := self._listener.accept()[0]:
                if not self.is_reachable:
                    connection.close()
                    continue
                self.logins += 1
                sshd = subprocess.Popen(command, stdin=connection, stdout=connection)
                self._connections.append((connection, sshd))

    def __enter__(self):
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        self.drop_connections()
        for connection, sshd in self._connections:
            sshd.wait(60)
            connection.close()
        for folder in self.job_folders:  # of a test that failed
            write(folder, {"preparer.stop": "", "runner.stop": ""})
