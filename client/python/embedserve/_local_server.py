"""A private server, from the program that the package carries."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ._client import Client, connect
from .errors import Unavailable

_PROGRAM = Path(__file__).parent / "bin" / "embedserve"

# Becomes the server, and leaves a watcher on its standard input. If that closes without a line,
# the parent has died. (A parent-death signal would also fire when the starting thread ends.)
_LAUNCHER = """
signal=$1 scratch=$2; shift 2
exec 3<&0
(read -r _ <&3 || { kill -s "$signal" $$; rm -rf -- "$scratch"; }) &
exec "$@" 3<&- </dev/null
"""


@contextmanager
def local_server(
    data_dir: str | os.PathLike[str] | None = None,
    *,
    devices: str = "auto",
    token: str | None = None,
    flags: Sequence[str] = (),
) -> Iterator[Client]:
    """Runs a server on a free loopback port until the block or this process ends.

    Without `data_dir` its tables and snapshots end with it. `token` defaults to
    $EMBEDSERVE_TOKEN, and `flags` are more of the server's. Its other variables are ignored, since
    they would be meant for another server.
    """
    token = os.environ.get("EMBEDSERVE_TOKEN", "").strip() if token is None else token
    variables = {k: v for k, v in os.environ.items() if not k.startswith("EMBEDSERVE_")}
    with tempfile.TemporaryDirectory(prefix="embedserve-") as scratch:
        durable = data_dir is not None
        command = [
            *("/bin/sh", "-c", _LAUNCHER, "embedserve", "TERM" if durable else "KILL", scratch),
            *(str(_PROGRAM), "--listen=127.0.0.1:0", f"--devices={devices}"),
            f"--data_dir={Path(scratch, 'data') if data_dir is None else os.fspath(data_dir)}",
            *(() if durable else ("--durability=snapshot", "--checkpoint_interval=8760h")),
            *flags,
        ]
        log = Path(scratch, "log")
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=variables | {"EMBEDSERVE_TOKEN": token},
                start_new_session=True,  # Ctrl-C is for the cell or script, not for its tables.
            )
        try:
            with connect(_wait_for_address(process, log), token=token) as client:
                yield client
        finally:
            (process.terminate if durable else process.kill)()
            with suppress(BrokenPipeError):
                process.communicate(b"\n")


def _wait_for_address(process: subprocess.Popen[bytes], log: Path) -> str:
    while not (found := re.search(r"listening on (\S+:\d+)\D", log.read_text(errors="replace"))):
        if process.poll() is not None:
            raise Unavailable(f"the server did not start:\n{log.read_text(errors='replace')}")
        time.sleep(0.005)
    return found[1]
