"""The client on a cluster, where it asks the cells itself."""

import time
from pathlib import Path

import numpy as np
import pytest
from clusters import Cluster
from namespaces import isolated
from numpy.testing import assert_array_equal
from servers import free_port

import embedserve

COUNTER = {"initializer": embedserve.Constant(0), "optimizer": embedserve.SGD(1), "partitions": 4}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder, "--cells=4", "--replicas=2", "--durability=process") as cluster:
        yield cluster


@pytest.fixture
def connect(cluster):
    cluster.service().clear()
    return lambda address=None, **options: embedserve.connect(address or cluster.address, **options)


def count(table, rows=4):
    table.push(range(rows), -np.ones((rows, table.dim)))


def test_it_gives_what_one_server_does(connect, client):
    def use(on):
        rng = np.random.default_rng(0)
        options = {"partitions": 4, "optimizer": embedserve.Adam(), "dtype": "bfloat16"}
        tables = [on.create_table("a", 8, 500, **options), on.create_table("b", 8, **options)]
        ids, lengths = rng.integers(500, size=400), [10] * 40
        on.features(tables, "mean").push(ids, rng.normal(size=(40, 8)), lengths)
        tables[1].erase(ids[-9:])
        return [
            *on.features(tables, "max").lookup(ids, lengths, return_found=True),
            tables[0].export(),
            on.multinomial([1, 2, 3], 2, seed=1),
        ]

    for got, want in zip(use(connect()), use(client), strict=True):
        assert_array_equal(got, want)


def test_very_large_calls_go_in_pieces_and_are_one_step(connect):
    table = connect().create_table("t", 1024, 10_000, **COUNTER)
    rows = np.arange(10_000 * 1024, dtype=np.float32).reshape(-1, 1024)
    table.push(range(10_000), -rows)
    assert_array_equal(table.lookup(range(10_000)), rows)
    assert table.info()["step"] == 1
    with pytest.raises(embedserve.InvalidArgument, match=r"ids\[9999\] is 10000"):
        table.lookup(range(1, 10_001))


def test_it_follows_what_other_clients_do_to_tables(connect):
    reader, owner = connect(), connect()
    owner.create_table("t", 1, 4, **COUNTER)
    table = reader.table("t")
    count(table)
    owner.import_table("t", [[5]] * 4, if_exists="replace", **COUNTER)
    count(table)
    assert table.lookup(range(4)).tolist() == [[6]] * 4
    owner.drop_table("t")
    with pytest.raises(embedserve.NotFound, match='table "t" does not exist'):
        table.lookup([0])
    owner.create_table("t", 1, 9, **COUNTER)
    count(table, 9)
    assert table.lookup([8]) == 1


def test_after_anothers_restore_one_write_is_refused(connect):
    writer, other = connect(), connect()
    table = writer.create_table("t", 1, 4, **COUNTER)
    other.snapshot("zeros")
    count(table)
    other.restore("zeros")
    with pytest.raises(embedserve.Aborted, match="restored"):
        count(table)
    assert not table.lookup(range(4)).any()
    count(table)
    assert table.lookup(range(4)).tolist() == [[1]] * 4


def test_any_of_several_addresses_will_do(connect, cluster):
    assert connect(f"127.0.0.1:{free_port()}, {cluster.address}").status()["clustered"]


@pytest.mark.parametrize(("stop", "resume"), [("kill", "start"), ("pause", "resume")])
def test_it_outlives_the_server_that_it_was_given(connect, cluster, stop, resume):
    given = cluster.primary()
    client = connect(given.address)
    table = client.create_table("t", 1, 4, **COUNTER)
    count(table)
    getattr(given, stop)()
    try:
        count(table)
        assert table.lookup(range(4)).tolist() == [[2]] * 4
        assert client.table("t").info()["step"] == 2
    finally:
        getattr(given, resume)()
    cluster.settle()


@isolated
def test_a_failover_does_not_wait_for_a_request_that_is_stuck_in_the_socket(tmp_path):
    for buffers in ("tcp_rmem", "tcp_wmem"):  # Smaller than gRPC's window.
        Path("/proc/sys/net/ipv4", buffers).write_text("4096 65536 262144")
    with Cluster(tmp_path, "--cells=1", "--replicas=2", "--durability=process", servers=2) as pair:
        table = embedserve.connect(pair.address).create_table("t", 1024, 2000, **COUNTER)
        for _ in range(8):  # The window grows.
            count(table, 2000)
        pair.primary().pause()
        start = time.monotonic()
        count(table, 2000)
        assert time.monotonic() - start < 19  # The connection is given up after 20 s.
        assert (table.lookup(range(2000)) == 9).all()


def test_a_cell_with_no_server_is_an_error_that_names_it(tmp_path):
    with Cluster(tmp_path, "--cells=2", servers=2) as cluster:
        lost = cluster.primary(1)
        table = embedserve.connect(cluster.primary(0).address, retry_for=0.2).create_table(
            "t", 1, 4, **COUNTER
        )
        count(table)
        lost.kill()
        with pytest.raises(embedserve.Unavailable, match="cell 1 cannot be reached"):
            table.lookup(range(4))
        with pytest.raises(embedserve.Unavailable, match="may have been applied in part"):
            count(table)
