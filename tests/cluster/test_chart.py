"""The Helm chart, installed on a real control plane, with the real programs in its pods."""

import base64
import json
import shutil
import subprocess
import urllib.request

import numpy as np
import pytest
from certificates import Authority
from clusters import Etcd
from control_plane import CHART, NAMESPACE, ControlPlane
from load import Load
from namespaces import Network, isolated, run
from node import Node, decoded
from servers import wait_until
from stock_client import Service, refused
from sums import CELLS, read_all

ETCD = {"etcd": {"endpoints": ["etcd:2379"]}}

pytestmark = pytest.mark.skipif(
    not (shutil.which("helm") and shutil.which("kube-apiserver")),
    reason="helm or kube-apiserver is missing",
)


def test_it_passes_helms_lint():
    run("helm", "lint", "--strict", CHART)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"servers": {"count": 2}}, "need etcd.endpoints"),
        ({"followers": {"count": 1}}, "need etcd.endpoints"),
        ({"servers": {"count": 1}} | ETCD, "at least cluster.replicas"),
        ({"servers": {"count": 0}} | ETCD, "count"),
        ({"server": {"count": 3}}, "server"),
        ({"servers": {"config": {"replicas": 3}}}, "config/replicas"),
        ({"etcd": {"endpoints": ["http://etcd:2379"]}}, "endpoints"),
        ({"tls": {"mutual": True}}, "secret"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    command = ["helm", "template", CHART, "--values=-"]
    done = subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False
    )
    assert done.returncode != 0
    assert complaint in done.stderr


def add_certificate(plane, authority, secret, hosts):
    """Makes a Secret like cert-manager's. Returns the certificate and its key."""
    cert, key = authority.issue(secret, hosts)
    files = {"ca.crt": authority.ca, "tls.crt": cert, "tls.key": key}
    data = {name: file.read_text() for name, file in files.items()}
    plane.call("POST", "secrets", {"metadata": {"name": secret}, "stringData": data})
    return cert, key


def scrape(pod, password):
    login = base64.b64encode(f"metrics:{password}".encode()).decode()
    request = urllib.request.Request(
        f"http://{pod.ip}:9464/metrics", headers={"Authorization": f"Basic {login}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read().decode()


def check_one_server(plane, node, authority):
    table = {"name": "t", "rows": 2_000_000, "dim": 1, "initializer": {"constant": {}}}
    values = {"servers": {"config": {"tables": [table]}}}
    plane.deploy("one", values)
    node.await_rollout("one-embedserve")
    pod = node.pods["one-embedserve-0"]
    tokens = decoded(plane.call("GET", "secrets/one-embedserve"))
    Service(f"{pod.ip}:50051", token=tokens["EMBEDSERVE_WRITE_TOKENS"]).upsert("t", [5], [[7]])
    with refused(code="PERMISSION_DENIED"):
        Service(f"{pod.ip}:50051", token=tokens["EMBEDSERVE_READ_TOKENS"]).upsert("t", [5], [[8]])
    assert "embedserve_" in scrape(pod, tokens["EMBEDSERVE_METRICS_PASSWORD"])

    # An upgrade keeps the rows and the tokens.
    names = f"DNS:*.one-embedserve-pods.{NAMESPACE}.svc.cluster.local"
    add_certificate(plane, authority, "one-tls", names)
    plane.deploy("one", values | {"tls": {"secret": "one-tls"}})
    node.await_rollout("one-embedserve")
    pod = node.pods["one-embedserve-0"]
    service = Service(f"{pod.dns_name}:50051", token=tokens["EMBEDSERVE_TOKEN"], roots=authority.ca)
    assert service.lookup("t", [5]).tolist() == [[7]]

    plane.deploy("one", values | {"tls": {"secret": "one-tls", "mutual": True}})
    node.await_rollout("one-embedserve")
    with refused(code="UNAVAILABLE"):
        service.lookup("t", [5])


@isolated
def test_one_server(tmp_path):
    network = Network(tmp_path)
    plane = ControlPlane(tmp_path / "plane")
    with Node(plane, network, tmp_path) as node:
        check_one_server(plane, node, Authority(tmp_path))

    plane.deploy("gpu", {"servers": {"gpus": 2}, "metrics": {"enabled": False}})
    wait_until(lambda: "gpu-embedserve-0" in plane.list("pods"))
    (container,) = plane.call("GET", "pods/gpu-embedserve-0")["spec"]["containers"]
    assert container["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": "2"}
    assert "NVIDIA_VISIBLE_DEVICES" not in str(container["env"])


@isolated
def test_a_cluster_is_updated_evicted_and_shrunk_under_load(tmp_path):
    network = Network(tmp_path)
    plane = ControlPlane(tmp_path / "plane")
    domain = f"embedserve-pods.{NAMESPACE}.svc.cluster.local"
    authority = Authority(tmp_path)
    add_certificate(plane, authority, "tls", f"DNS:*.{domain}")
    cert, key = add_certificate(plane, authority, "etcd", "IP:192.0.2.1")
    etcd_tls = [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={authority.ca}"]
    etcd = Etcd(tmp_path / "etcd", *etcd_tls, "--client-cert-auth", network=network, scheme="https")
    values = {
        "etcd": {"endpoints": [etcd.address], "tlsSecret": "etcd"},
        "cluster": {"cells": CELLS},
        "followers": {"count": 1},
        "tls": {"secret": "tls"},
        "stopDelaySeconds": 0,
    }
    addresses = [f"embedserve-{i}.{domain}:50051" for i in range(3)]

    def evict(pod, expect):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        plane.call("POST", f"pods/{pod}/eviction", eviction, [expect])

    def evictions_allowed():
        return plane.call("GET", "poddisruptionbudgets/embedserve")["status"]["disruptionsAllowed"]

    with Node(plane, network, tmp_path) as node:
        plane.deploy("embedserve", values)
        node.await_rollout("embedserve")
        token = decoded(plane.call("GET", "secrets/embedserve"))["EMBEDSERVE_TOKEN"]
        access = {"token": token, "roots": authority.ca}
        with Load(addresses, rest=0.1, **access) as load:
            before = dict(node.pods)
            plane.deploy("embedserve", values | {"servers": {"config": {"checkpoint_mib": 8}}})
            node.await_rollout("embedserve")
            assert all(node.pods[f"embedserve-{i}"] != before[f"embedserve-{i}"] for i in range(3))

            wait_until(evictions_allowed)
            evict("embedserve-1", 201)
            evict("embedserve-0", 429)
            wait_until(evictions_allowed)

            values["servers"] = {"config": {"checkpoint_mib": 8}, "count": 2}
            plane.deploy("embedserve", values)
            service = Service(addresses[0], **access)
            state = service.call("DescribeCluster")
            holds = {server.address: len(server.copies) for server in state.servers}
            assert [holds.get(address, 0) for address in addresses] == [CELLS, CELLS, 0]
            node.await_rollout("embedserve")
            load.await_progress()
        load.verify(service, tmp_path)

        node.await_rollout("embedserve-follower")
        behind = {(name, pod) for name, pod, _ in plane.endpoints() if name != "embedserve-pods"}
        assert {(name, pod.rpartition("-")[0]) for name, pod in behind} == {
            (name, name) for name in ("embedserve", "embedserve-follower")
        }
        follower = Service(f"embedserve-follower-0.{domain}:50051", **access)
        wait_until(lambda: np.array_equal(read_all(follower), load.sums.ceiling))
