"""The same in a cluster, whose servers call each other and answer in cells."""

import json

import grpc
import pytest
from certificates import Authority
from clusters import Cluster
from servers import Server, free_port, wait_until
from stock_client import Service, batch, feature, floats, refused
from watching import Metrics, refusal

TABLE = {"name": "t", "dim": 2, "rows": 8, "partitions": 2, "optimizer": {"sgd": {}}}
PUSH = {"batch": batch([feature("t")], [0]), "gradients": floats([1, 1])}


def declaring(folder, table):
    (folder / "e.yaml").write_text(json.dumps({"tables": [table]}))
    return f"--config={folder}/e.yaml"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    authority = Authority(folder)
    cert, key = authority.issue("server")
    flags = ["--cells=2", "--replicas=2", "--metrics_listen=127.0.0.1:0", declaring(folder, TABLE)]
    flags += [f"--tls_cert={cert}", f"--tls_key={key}", f"--tls_ca={authority.ca}"]
    env = {"EMBEDSERVE_READ_TOKENS": "read", "EMBEDSERVE_WRITE_TOKENS": "write"}
    with Cluster(folder, *flags, servers=2, env=env, token="admin", roots=authority.ca) as cluster:
        cluster.caller = lambda role: Service(
            cluster.servers[0].address, token=role, roots=authority.ca
        )
        wait_until(lambda: cluster.service().call("ListTables").tables)
        yield cluster


def total(cluster, name, **labels):
    return sum(Metrics(server)(name, **labels) or 0 for server in cluster.servers)


def test_a_declared_table_is_made_once_and_its_rows_count_once(cluster):
    assert cluster.service().info().definition.rows == 8
    assert total(cluster, "table_rows", table="t", role="primary") == 8
    assert total(cluster, "table_rows", table="t", role="backup") == 8
    assert total(cluster, "table_rows", cell="1") == 8


def test_a_reader_cannot_write_by_any_way_in(cluster):
    reader = cluster.caller("read")
    assert reader.call("GetStatus").role == "read"
    assert reader.lookup("t", [0, 1]).shape == (2, 2)
    assert reader.call("DescribeCluster").cells == 2
    for method, fields in ("Push", PUSH), ("Exchange", {"push": PUSH}), ("DrainServer", {}):
        with refused(code="PERMISSION_DENIED"):
            reader.call(method, **fields)
    assert cluster.service().info().step == 0


def test_a_call_for_a_cell_needs_its_own_role_and_its_refusal_counts(cluster):
    before = total(cluster, "errors_total", code="PERMISSION_DENIED")
    for role, call in ("read", {"push": PUSH}), ("write", {"order": b""}):
        [answer] = cluster.caller(role).call("CallCells", calls=[call]).answers
        assert f"yours has {role}" in answer.message
    assert total(cluster, "errors_total", code="PERMISSION_DENIED") == before + 2


def test_a_request_on_a_stream_counts_by_its_kind(cluster):
    before = total(cluster, "errors_total", method="Lookup", code="NOT_FOUND")
    with refused(code="NOT_FOUND"):
        cluster.service().call("Exchange", lookup={"batch": batch([feature("none")], [0])})
    assert total(cluster, "errors_total", method="Lookup", code="NOT_FOUND") == before + 1


def test_servers_show_each_other_their_renewed_certificates(tmp_path):
    files = [tmp_path / name for name in ("ca", "key", "cert")]

    def renew(name):
        authority = Authority(tmp_path, name)
        cert, key = authority.issue(f"{name}-server")
        for new, file in zip((authority.ca, key, cert), files, strict=True):
            new.replace(file)

    def reaches_the_other(server):
        service = Service(server.address)
        credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(server.address, credentials, options) as service.channel:
            described = service.start("DescribeCluster")
            servers = [] if described.exception() else described.result().servers
        return [each.alive and not each.problem for each in servers] == [True, True]

    renew("old")
    flags = [f"--tls_client_ca={files[0]}", f"--tls_key={files[1]}", f"--tls_cert={files[2]}"]
    with Cluster(tmp_path, "--cells=2", *flags, servers=0) as cluster:
        first, second = cluster.add(), cluster.add()
        wait_until(lambda: reaches_the_other(first), first.log)
        second.kill()
        renew("new")
        second.start()
        wait_until(lambda: reaches_the_other(first), first.log)


def test_a_server_does_not_call_one_whose_certificate_has_another_name(tmp_path):
    authority = Authority(tmp_path)

    def add(cluster, name, hosts):
        cert, key = authority.issue(name, hosts)
        return cluster.add(f"--tls_cert={cert}", f"--tls_key={key}", f"--tls_ca={authority.ca}")

    with Cluster(tmp_path, "--cells=2", servers=0, roots=authority.ca) as cluster:
        good, bad = add(cluster, "good", "IP:127.0.0.1"), add(cluster, "bad", "DNS:other.invalid")
        wait_until(lambda: len(cluster.describe(good).servers) == 2)
        assert "name" in cluster.listing(cluster.describe(good), bad).problem.lower()
        bad.kill()


def test_a_server_that_declares_another_definition_stops(tmp_path):
    with Cluster(tmp_path, "--cells=2", servers=1) as cluster:
        cluster.service().call("CreateTable", table=TABLE)
        flags = *cluster.flags, declaring(tmp_path, TABLE | {"dim": 3})
        server = Server(tmp_path / "other", *flags, wait=False)
        assert server.process.wait(120) == 1
        assert "e.yaml:1: " in server.log()


def test_a_server_of_a_cluster_does_not_invent_a_token(tmp_path):
    env = {"EMBEDSERVE_ETCD": f"127.0.0.1:{free_port()}", "EMBEDSERVE_READ_TOKENS": "read"}
    assert "set EMBEDSERVE_TOKEN to the same on all" in refusal(tmp_path, env=env)
