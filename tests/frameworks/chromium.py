"""Headless Chromium, driven over its DevTools pipe."""

import itertools
import json
import os
import select
import signal
import subprocess

FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which it cannot have as root or in most containers
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--window-size=1400,800",
)


class DevToolsError(Exception):
    pass


class Chromium:
    def __init__(self, folder, routes):
        """`routes` maps each "host:port" that it may reach to a port on loopback."""
        rules = [f"MAP {name} 127.0.0.1:{port}" for name, port in routes.items()]
        flags = (
            *FLAGS,
            f"--user-data-dir={folder}/profile",
            "--host-resolver-rules=" + ", ".join([*rules, "MAP * ~NOTFOUND"]),
        )
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags],
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.numbers = itertools.count(1)
        self.unread = b""
        self.sessions = {}
        self.events = []

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 180)[0], "Chromium is silent"
            block = self.process.stdout.read(1 << 20)
            assert block, "Chromium has ended"
            self.unread += block
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, target=None, **parameters):
        message = {"id": next(self.numbers), "method": method, "params": parameters}
        if target:
            message["sessionId"] = self.session_of(target)
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != message["id"]:
            self.events.append(reply)
        if "error" in reply:
            raise DevToolsError(reply["error"])
        return reply["result"]

    def session_of(self, target):
        if target not in self.sessions:
            attached = self.call("Target.attachToTarget", targetId=target, flatten=True)
            self.sessions[target] = attached["sessionId"]
        return self.sessions[target]

    def visit(self, address):
        return self.call("Target.createTarget", url=address)["targetId"]

    def find(self, kind, address):
        """The "page" or "iframe" whose address starts so, or None."""
        for target in self.call("Target.getTargets")["targetInfos"]:
            if target["type"] == kind and target["url"].startswith(address):
                return target["targetId"]
        return None

    def evaluate(self, target, expression, **options):
        options |= {"expression": expression, "awaitPromise": True, "returnByValue": True}
        reply = self.call("Runtime.evaluate", target, **options)
        if "exceptionDetails" in reply:
            raise DevToolsError(reply["exceptionDetails"])
        return reply["result"].get("value")

    def holds(self, target, expression):
        """False, too, while the document is still being loaded or replaced."""
        try:
            return bool(target and self.evaluate(target, expression))
        except DevToolsError:
            return False

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        with self.process:
            pass
