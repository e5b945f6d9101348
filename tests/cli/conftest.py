import subprocess
from pathlib import Path

import pytest
from servers import BUILD, Server
from stock_client import Service


class Embedctl:
    """Runs embedctl in the current folder."""

    def __init__(self, address):
        self.command = [BUILD / "bin" / "embedctl", f"--server={address}"]
        self.service = Service(address)

    def run(self, *words, code=0):
        done = subprocess.run(
            [*self.command, *words], capture_output=True, errors="replace", timeout=120, check=False
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def __call__(self, *words):
        return self.run(*words).stdout

    def refuses(self, *words, saying, code=1):
        """Checks the message, and that no file or table appeared or changed."""
        before = self._everything()
        message = self.run(*words, code=code).stderr
        for part in saying:
            assert part in message
        assert self._everything() == before

    def _everything(self):
        tables = [info.definition.name for info in self.service.call("ListTables").tables]
        return (
            {name: self.service.scan(name).tobytes() for name in tables},
            {path: path.is_file() and path.read_bytes() for path in Path().iterdir()},
        )


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--devices=cpu,cpu") as server:
        yield server


@pytest.fixture
def ctl(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedctl = Embedctl(server.address)
    embedctl.service.clear()
    return embedctl
