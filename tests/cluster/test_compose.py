"""deploy/compose.yaml as Docker Compose reads it. Its commands run as processes, not containers."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from load import Load
from namespaces import isolated, run
from servers import BUILD, Process, wait_until
from stock_client import Service

DEPLOY = Path(__file__).parents[2] / "deploy"
CONFIG = ["docker-compose", f"--file={DEPLOY}/compose.yaml", "config", "--format=json"]

pytestmark = pytest.mark.skipif(not shutil.which(CONFIG[0]), reason="docker-compose is missing")


def test_it_asks_for_a_token():
    done = subprocess.run(CONFIG, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "EMBEDSERVE_TOKEN" in done.stderr


@isolated
def test_its_commands_make_a_cluster(tmp_path):
    os.environ["PATH"] = f"{BUILD}/bin:{os.environ['PATH']}"
    services = json.loads(run(*CONFIG, env=os.environ | {"EMBEDSERVE_TOKEN": "t"}))["services"]
    ports = services.pop("network")["ports"]
    assert all(port["published"] == str(port["target"]) for port in ports)
    published = [f"{port['host_ip']}:{port['published']}" for port in ports]
    entrypoint = json.loads(re.search("ENTRYPOINT (.*)", (DEPLOY / "Dockerfile").read_text())[1])

    programs = {}
    for name, service in services.items():
        assert service["network_mode"] == "service:network"
        (volume,) = service["volumes"]
        command = service["command"] if name == "etcd" else entrypoint + service["command"]
        command = [
            word.replace(f"={volume['target']}", f"={tmp_path}/{volume['source']}/data")
            for word in command
        ]
        assert not re.search(f"=/(?!{str(tmp_path)[1:]})", " ".join(command)), "not in a volume"
        programs[name] = Process(tmp_path / name, command, service.get("environment"))
    del services["etcd"]

    def healthy(name):
        return subprocess.call(services[name]["healthcheck"]["test"][1:]) == 0

    wait_until(lambda: all(map(healthy, services)))
    service = Service(published[-1], token="t")
    wait_until(lambda: not service.call("DescribeCluster").under_replicated)
    state = service.call("DescribeCluster")
    assert ([server.address for server in state.servers], state.replicas) == (published, 2)

    with Load(published, token="t") as load:
        load.await_progress()
        programs["server-1"].process.terminate()
        assert programs["server-1"].process.wait(60) == 0
        assert [healthy(name) for name in services] == [False, True, True]
        load.await_progress()
    load.verify(service, tmp_path)
