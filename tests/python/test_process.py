"""The package among signals, threads, forks, other libraries and its own server."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from servers import Server

import embedserve


def python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_connect_fails_when_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(embedserve.Unavailable, match=address):
            embedserve.connect(address)


def test_a_local_server_keeps_its_data_and_its_token(tmp_path):
    with embedserve.local_server(tmp_path, token="secret") as client:
        client.import_table("t", [[1, 2]])
        with pytest.raises(embedserve.Unauthenticated):
            embedserve.connect(client.address)
        second = embedserve.local_server(tmp_path)
        with pytest.raises(embedserve.Unavailable, match="did not start"), second:
            pass
    with embedserve.local_server(tmp_path) as client:
        assert client.table("t").export().tolist() == [[1, 2]]


def test_a_local_server_dies_with_its_parent(tmp_path):
    result = python(
        "import embedserve, os, sys, tempfile\n"
        "tempfile.tempdir = sys.argv[1]\n"
        "with embedserve.local_server() as client:\n"
        "    print(client.address, flush=True)\n"
        "    os.kill(os.getpid(), 9)",
        tmp_path,
    )
    assert result.returncode == -9, result.stderr
    host, port = result.stdout.split(":")
    for _ in range(1000):
        with socket.socket() as probe:
            if probe.connect_ex((host, int(port))) != 0 and not list(tmp_path.iterdir()):
                return
        time.sleep(0.02)
    pytest.fail("the server or its folder is still there")


def test_a_blocked_call_lets_threads_run_and_answers_ctrl_c(tmp_path):
    with Server(tmp_path, "--batch_wait=60s", "--grace=0s") as server:
        table = embedserve.connect(server.address).import_table("t", [[1]])
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        # The timer's thread can send the signal only if the lookup has released the GIL.
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        started = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            table.lookup([0])
        assert time.monotonic() - started < 50
        signal.signal(signal.SIGINT, previous)
        server.kill()


def test_a_daemon_thread_in_a_call_does_not_spoil_the_exit(table):
    result = python(
        "import embedserve, sys, threading, time\n"
        "table = embedserve.connect(sys.argv[1]).table('t')\n"
        "def work():\n"
        "    while True: table.lookup([0])\n"
        "threading.Thread(target=work, daemon=True).start()\n"
        "time.sleep(0.1)",
        table.client.address,
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_a_forked_child_fails_at_once(table):
    result = python(
        "import embedserve, os, pytest, sys\n"
        "client = embedserve.connect(sys.argv[1])\n"
        "client.submit(client.status).result()\n"
        "if os.fork(): sys.exit(os.wait()[1] or client.status()['tables'] != 1)\n"
        "for call in client.status, lambda: client.submit(client.status):\n"
        "    with pytest.raises(embedserve.FailedPrecondition, match='spawn'): call()",
        table.client.address,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("order", ["grpc embedserve", "embedserve grpc"])
def test_either_import_order_works(order):
    result = python(Path(__file__).with_name("import_order.py").read_text(), *order.split())
    assert result.returncode == 0, result.stderr
