import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from clusters import Cluster
from conftest import Embedctl
from stock_client import message


def lines(text):
    return [re.split("  +", line) for line in text.splitlines()]


def copies(role, *cells, **fields):
    return [{"cell": cell, "role": role, "table_bytes": 1024, **fields} for cell in cells]


@pytest.fixture
def scripted():
    """Gives an embedctl whose server describes these states in turn."""
    server = grpc.server(ThreadPoolExecutor(1))

    def start(*states):
        replies = (message("DescribeClusterResponse", **each) for each in states)
        methods = {
            "DescribeCluster": lambda *_: next(replies).SerializeToString(),
            "DrainServer": lambda *_: b"",
        }
        handlers = {name: grpc.unary_unary_rpc_method_handler(f) for name, f in methods.items()}
        service = grpc.method_handlers_generic_handler("embedserve.v1.ClusterService", handlers)
        server.add_generic_rpc_handlers([service])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return Embedctl(f"127.0.0.1:{port}")

    yield start
    server.stop(None)


def test_a_troubled_cluster_at_a_glance(scripted):
    joining = copies("joining", 1, lag_seconds=2.5, problem="no room")
    servers = [
        {"address": "a:1", "alive": True, "copies": copies("primary", 5, 0, 1, 2)},
        {
            "address": "b:1",
            "alive": True,
            "draining": True,
            "copies": copies("backup", 0) + joining,
        },
        {"address": "c:1"},
        {"address": "d:1", "alive": True, "follows": "eu", "copies": copies("follower", 0, 2)},
    ]
    state = {"unserved": [3, 4], "under_replicated": [1, 2, 3, 4, 5], "moving": [1]}
    assert scripted({"cells": 6, "replicas": 2, "servers": servers, **state})("cluster") == (
        "3 of 4 servers up; 6 cells of 2 replicas; "
        "UNSERVED cells: 3-4; under-replicated: 1-5; moving: 1\n\n"
        "SERVER  STATE        SIZE  PRIMARY  BACKUP  JOINING  FOLLOWER  POOL    LAG\n"
        "a:1     up        4.0 KiB  0-2,5    -       -        -         -         -\n"
        "b:1     draining  2.0 KiB  -        0       1        -         -     2.5 s\n"
        "c:1     DOWN            -  -        -       -        -         -         -\n"
        "d:1     up        2.0 KiB  -        -       -        0,2       eu    0.0 s\n\n"
        "b:1, cell 1: no room\n"
    )


def test_a_server_that_lists_no_copies_is_not_taken_for_an_empty_one(scripted):
    server = {"address": "a:1", "alive": True, "draining": True}
    states = [{"copies": copies("primary", 0, 1)}, {"problem": "late"}, {"alive": False}]
    states.append({"draining": False})
    ctl = scripted(*({"servers": [server | each], "under_replicated": [0]} for each in states))
    assert [line.split(";")[0] for line in ctl.run("drain", "a:1", code=1).stderr.splitlines()] == [
        "a:1 has 2 cells left",
        "a:1 is silent (late)",
        "a:1 is down",
        "embedctl: the drain has been undone",
    ]


def test_a_lone_server_says_so(ctl):
    ctl.refuses("cluster", saying=["runs alone"])
    ctl.refuses("drain", "a:1", saying=["runs alone"])
    ctl.refuses("cluster", "--nowait", saying=["does not take --wait"], code=2)


def test_a_real_cluster_is_described_and_drained(tmp_path):
    with Cluster(tmp_path, "--cells=4", servers=2) as cluster:
        stays, leaves = (server.address for server in cluster.servers)
        ctl = Embedctl(stays)
        rows = [[i, -i] for i in range(8)]
        ctl.service.create("t", rows, partitions=4)

        def table():
            return dict(zip(*lines(ctl("tables")), strict=True))

        def listing():
            described = json.loads(ctl("cluster", "--json"))
            return next(each for each in described["servers"] if each["address"] == leaves)

        shown = {"ROWS": "8", "DEVICES": "cpu", "CELLS": "4", "SERVERS": "2"}
        assert table().items() >= shown.items()
        assert lines(ctl("status"))[:2] == [
            ["state", "serving"],
            ["cluster", "2 of 2 servers up; 4 cells of 1 replica; all in place"],
        ]
        assert len(listing()["copies"]) == 2
        assert "nowhere:1" in ctl.run("drain", "nowhere:1", code=1).stderr

        assert "can be stopped" in ctl("drain", leaves)
        assert [leaves, "drained", "0 B", "-"] in lines(ctl("cluster"))
        assert table()["SERVERS"] == stays
        ctl("drain", leaves, "--undo")
        assert not listing()["draining"]
        cluster.await_state(lambda state: all(each.copies for each in state.servers))
        ctl("drain", leaves, "--nowait")
        assert listing()["draining"]
        assert ctl.service.scan().tolist() == rows


def test_a_lost_cell_is_abandoned_only_when_confirmed(tmp_path):
    with Cluster(tmp_path, "--cells=2", servers=2) as cluster:
        cluster.service().create("t", rows=4, dim=1, partitions=2)
        ctl = Embedctl(cluster.primary(cell=0).address)
        assert "running server" in ctl.run("abandon", "1", "--confirm", code=1).stderr
        cluster.primary(cell=1).kill()
        cluster.await_state(lambda state: state.unserved)
        assert "UNSERVED cells: 1" in ctl("status")
        assert "one cell" in ctl.run("abandon", "0-1", code=1).stderr
        assert ctl("abandon", "1").endswith("--confirm abandons cell 1 and drops 1 table:\n  t\n")
        assert ctl("abandon", "1", "--confirm") == "Abandoned cell 1 and dropped 1 table:\n  t\n"
        cluster.await_served()
        assert ctl("tables") == "No tables.\n"
