"""Starts real servers for tests."""

import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

BUILD = Path(os.environ["EMBEDSERVE_BUILD"])
_RESERVED = []


def wait_until(condition, explain=lambda: "", seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)


def free_port():
    """A loopback port that the system gives to no one else, even while its server is down."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _RESERVED.append(holder)
    return holder.getsockname()[1]


class Exited(Exception):
    """The server stopped before it listened. Carries its exit code and its log."""


class Process:
    """A program that ends with the thread that launched it. Each run has a log in `folder`."""

    def __init__(self, folder, command, env=None):
        self.folder = Path(folder)
        self.command = command
        self.env = os.environ | (env or {})
        self.launch()

    def launch(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._log = self.folder / f"log-{time.monotonic_ns()}"
        self.paused = False
        with self._log.open("w") as log:
            command = ["setpriv", "--pdeathsig=KILL", *self.command]
            self.process = subprocess.Popen(command, stderr=log, env=self.env)

    def log(self):
        return self._log.read_text()

    def await_log(self, pattern):
        deadline = time.monotonic() + 300
        while not (found := re.search(pattern, self.log())):
            if self.process.poll() is not None:
                raise Exited(self.process.returncode, self.log())
            assert time.monotonic() < deadline, self.log()
            time.sleep(0.005)
        return found

    @property
    def running(self):
        """As far as the test knows: a crash is left for `stop` to report."""
        return self.process.returncode is None and not self.paused

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        self.paused = True

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
        self.paused = False

    def kill(self):
        self.process.kill()
        self.process.wait()


class Server(Process):
    """A server on a free loopback port, with its data and log in `folder`."""

    def __init__(self, folder, *flags, program="embedserve", env=None, prefix=(), wait=True):
        self.data_dir = Path(folder) / "data"
        command = [BUILD / "bin" / program, "--listen=127.0.0.1:0", f"--data_dir={self.data_dir}"]
        super().__init__(folder, [*prefix, *command, *flags], env)
        if wait:
            self.await_listening()

    def await_listening(self):
        self.address = self.await_log(r"listening on (\S+:\d+)\D")[1]

    def start(self):
        """Starts it again, with the same flags and data."""
        self.launch()
        self.await_listening()

    def stop(self):
        """Stops it cleanly. A sanitizer's finding shows here as a failure."""
        if self.process.returncode is None:
            self.process.terminate()
            self.resume()
            assert self.process.wait(60) == 0, self.log()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()
