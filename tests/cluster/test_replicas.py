"""What survives the loss of a server, and what a returning one gets."""

import shutil

import grpc
import numpy as np
import pytest
from clusters import Cluster
from load import NO_ANSWER, Load, Stock
from numpy.testing import assert_array_equal
from servers import wait_until
from steps import Steps, contents
from stock_client import batch, feature, refused
from sums import CELLS, Sums

import embedserve

FLAGS = f"--cells={CELLS}", "--replicas=2"


@pytest.mark.parametrize("missed", ["a few writes", "a checkpoint", "everything"])
def test_a_returning_server_catches_up(tmp_path, missed):
    with Cluster(tmp_path, *FLAGS, "--checkpoint_mib=1", servers=2) as cluster:
        stays, returns = cluster.servers
        service, stock = cluster.service(stays), Stock([stays.address])
        sums = Sums(service)
        service.create("bulk", rows=6000, dim=64, partitions=CELLS)
        sums.train(0, stock.push)
        returns.stop()

        sums.train(1, stock.push)
        service.create("new", [[1, 2], [3, 4]])
        if missed == "a checkpoint":
            segments = list(stays.data_dir.rglob("*.log"))
            assert len(segments) >= CELLS

            def log_is_cut():
                service.upsert("bulk", range(6000), np.random.default_rng().random((6000, 64), "f"))
                return not any(segment.exists() for segment in segments)

            wait_until(log_is_cut)
        if missed == "everything":
            shutil.rmtree(returns.data_dir)
        bulk = service.scan("bulk")

        returns.start()
        sums.train(2, stock.push)
        cluster.settle()
        stays.stop()
        service = cluster.service(returns)
        sums.verify(service)
        assert_array_equal(service.scan("bulk"), bulk)
        assert service.scan("new").tolist() == [[1, 2], [3, 4]]


def test_all_servers_and_etcd_are_killed_at_once(tmp_path):
    with Cluster(tmp_path, *FLAGS) as cluster:
        with Load([server.address for server in cluster.servers]) as load:
            load.await_progress()
            cluster.kill()
            for program in [*cluster.servers, cluster.etcd]:
                program.launch()
            cluster.settle()
            load.await_progress()
        load.verify(cluster.service(), tmp_path)


def test_a_cell_with_no_copy_left_is_an_error_until_its_server_returns(tmp_path):
    with Cluster(tmp_path, f"--cells={CELLS}", servers=2) as cluster:
        stays, returns = cluster.servers
        service = cluster.service(stays)
        sums = Sums(service)
        sums.train(0, Stock([stays.address]).push)
        lost = sorted(cell for cell, server in cluster.holders("primary") if server is returns)
        returns.kill()
        assert sorted(cluster.await_state(lambda state: state.unserved).unserved) == lost
        for table in "split", "hashed":
            with pytest.raises(grpc.RpcError) as caught:
                service.call("Lookup", timeout=0.5, batch=batch([feature(table)], range(100)))
            assert caught.value.code() in NO_ANSWER
        returns.start()
        cluster.settle()
        sums.verify(service)


def test_a_cell_that_is_lost_for_good_can_be_abandoned(tmp_path):
    with Cluster(tmp_path, "--cells=2", servers=2) as cluster:
        stays, wiped = cluster.servers
        service = cluster.service(stays)
        service.create("split", [[1], [2]], partitions=2)
        homes = {service.create(name, [[3]]).shards[0].server: name for name in "ab"}
        lost = next(cell for cell, server in cluster.holders("primary") if server is wiped)
        with refused(code="FAILED_PRECONDITION"):
            service.call("AbandonCell", cell=lost, confirm=True)

        wiped.kill()
        shutil.rmtree(wiped.data_dir)
        wiped.start()
        cluster.await_state(lambda state: state.unserved == [lost])
        doomed = [homes[wiped.address], "split"]
        assert service.call("AbandonCell", cell=lost).dropped_tables == doomed
        assert cluster.describe().unserved == [lost]

        assert service.call("AbandonCell", cell=lost, confirm=True).dropped_tables == doomed
        cluster.settle()
        kept = [table.definition.name for table in service.call("ListTables").tables]
        assert kept == [homes[stays.address]]
        assert service.scan(kept[0]).tolist() == [[3]]
        service.create("split", [[5], [6]], partitions=2)
        assert service.scan("split").tolist() == [[5], [6]]


def test_a_server_that_stays_away_is_replaced(tmp_path):
    with Cluster(tmp_path, *FLAGS, "--replace_after=1s") as cluster:
        first, second, last = cluster.servers
        sums = Sums(cluster.service(last))
        sums.train(0, Stock([last.address]).push)
        first.kill()
        cluster.settle()
        second.stop()
        sums.verify(cluster.service(last))


def test_a_cpu_backs_a_gpu_with_equal_bits(tmp_path):
    with Cluster(tmp_path, *FLAGS, servers=0) as cluster:
        gpu = cluster.add("--devices=cuda:0", program="embedserve_simulated")
        service = cluster.service(cluster.add())
        cluster.settle()
        with embedserve.connect(gpu.address) as client:
            steps = Steps(service, [client])
            for _ in range(4):
                steps.take()
        assert {shard.device for shard in service.info("adam_split").shards} == {"cpu", "cuda:0"}
        before = contents(service, "adam_split")
        gpu.stop()
        assert contents(service, "adam_split") == before
        steps.verify(service, tmp_path / "alone")


def test_an_import_a_quantised_copy_and_a_drop_survive_a_failover(tmp_path):
    rows = np.random.default_rng(0).standard_normal((500, 16), np.float32)
    keys = np.arange(len(rows)) * 10**15 - 7
    with Cluster(tmp_path, *FLAGS, servers=2) as cluster:
        dies, stays = cluster.servers
        with embedserve.connect(dies.address) as client:
            indexed = client.import_table("indexed", rows, partitions=CELLS)
            hashed = client.import_table("hashed", rows, ids=keys, partitions=CELLS)
            small = indexed.quantize("small")
            decoded = small.export()
            assert 0 < abs(decoded - rows).max() < 0.05
            client.import_table("dropped", rows, partitions=CELLS)
            client.drop_table("dropped")
            dies.kill()

            assert_array_equal(indexed.export(), rows)
            assert_array_equal(hashed.lookup(keys), rows)
            assert_array_equal(small.export(), decoded)
            assert [table.name for table in client.tables()] == ["hashed", "indexed", "small"]
        service = cluster.service(stays)
        with refused('"dropped"', code="NOT_FOUND"):
            service.lookup("dropped", [0])
        service.create("dropped", rows=500, dim=16, partitions=CELLS, initializer={"constant": {}})
        assert not service.scan("dropped").any()
