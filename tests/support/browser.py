"""Headless Chromium, driven over its debugging pipe: no port is opened, and no driver is needed."""

import base64
import contextlib
import json
import os
import select
import shutil
import signal
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars "
    "--remote-debugging-pipe"
)


def program(*names):
    """Where CI runs these tests, a missing program must not let them pass by skipping."""
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return found


class Page:
    def __init__(self, process):
        self._process, self._unread, self._calls, self._session = process, b"", 0, {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")
        offline = {"offline": True, "latency": 0, "downloadThroughput": 0, "uploadThroughput": 0}
        self.call("Network.emulateNetworkConditions", **offline)

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 120)[0], "Chromium is silent"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        data, _, self._unread = self._unread.partition(b"\0")
        if "method" in (message := json.loads(data)):
            self.events.append(message)
        return message

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._read()).get("id") != self._calls:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [each["params"] for each in self.events if each["method"] == method]

    def open(self, path, width, scheme):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        self.events.clear()
        loaded = ("load", self.call("Page.navigate", url=path.as_uri())["loaderId"])
        while loaded not in [(e["name"], e["loaderId"]) for e in self.seen("Page.lifecycleEvent")]:
            self._read()

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        clip = {**size, "height": min(size["height"], 8000), "scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))


@contextlib.contextmanager
def chromium(profile):
    binary = program("chromium", "chromium-browser", "google-chrome")
    flags = [*_FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", binary, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield Page(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
