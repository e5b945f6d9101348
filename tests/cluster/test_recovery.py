"""Failures that come at a bad moment, or one upon another."""

import base64
import contextlib
import http.client
import json
import shutil
import time

import numpy as np
import pytest
from clusters import Cluster
from servers import Exited, wait_until
from stock_client import batch, feature, floats, ints, refused

COUNTER = {"initializer": {"constant": {}}, "optimizer": {"learning_rate": 1, "sgd": {}}}


def create(service, name="t", **options):
    service.create(name, **{"rows": 8, "dim": 1} | COUNTER | options)


def count(service, table="t"):
    service.push(table, range(8), [[-1]] * 8)


def counts(service, table="t"):
    return set(service.lookup(table, range(8)).flat)


def pair(cluster):
    primary = cluster.primary()
    return primary, next(server for server in cluster.running if server is not primary)


def test_a_step_that_one_cell_cannot_apply_is_applied_in_none(tmp_path):
    with Cluster(tmp_path, "--cells=4", "--replicas=2") as cluster:
        service = cluster.service()

        def stage(step, table, index=0):
            piece = {"step_id": step, "index": index}
            rows = batch([feature(table)], range(8))
            service.call("Push", batch=rows, gradients=floats([-1] * 8), piece=piece)

        create(service, partitions=4)
        for step in range(4):  # Each cell leads one.
            create(service, "dropped")
            stage(step, "t")
            stage(step, "dropped", 1)
            service.call("DropTable", table="dropped")
            with refused('"dropped"', code="ABORTED"):
                service.call("CommitStep", step_id=step, pieces=2)
        assert counts(service) == {0}

        leaves = cluster.servers[2]
        step = 4 + next(cell for cell, server in cluster.holders("primary") if server is not leaves)
        stage(step, "t")
        cluster.drain(leaves)
        with refused("stage it again", code="FAILED_PRECONDITION"):
            service.call("CommitStep", step_id=step, pieces=1)
        assert counts(service) == {0}
        stage(step, "t")
        service.call("CommitStep", step_id=step, pieces=1)
        assert counts(service) == {1}


def test_three_copies_survive_two_primaries_in_a_row(tmp_path):
    with Cluster(tmp_path, "--cells=1", "--replicas=3") as cluster:
        create(cluster.service())
        count(cluster.service())
        cluster.primary().kill()
        cluster.await_served()
        cluster.primary().kill()
        assert counts(cluster.service()) == {1}


def test_a_restore_is_on_the_backup_when_it_returns(tmp_path):
    with Cluster(tmp_path, "--cells=1", "--replicas=2", servers=2) as cluster:
        primary, backup = pair(cluster)
        service = cluster.service(primary)
        create(service)
        service.create("bulk", rows=20_000, dim=256)
        service.call("CreateSnapshot", name="zeros")
        count(service)
        service.call("RestoreSnapshot", name="zeros")
        primary.kill()
        assert counts(cluster.service(backup)) == {0}


def test_without_etcd_writes_go_on_when_a_backup_is_back(tmp_path):
    with Cluster(tmp_path, "--cells=1", "--replicas=2", servers=2) as cluster:
        primary, backup = pair(cluster)
        service = cluster.service(primary)
        create(service)
        cluster.etcd.kill()
        primary.await_log("etcd: ")
        backup.pause()
        ones = service.start("Upsert", table="t", ids=ints(range(8)), rows=floats([1] * 8))
        time.sleep(2)
        assert not ones.done()
        backup.resume()
        ones.result(60)
        count(service)
        cluster.etcd.start()
        cluster.settle()
        primary.stop()
        assert counts(cluster.service(backup)) == {2}


def test_a_directory_from_an_earlier_time_does_not_take_over(tmp_path):
    with Cluster(tmp_path, "--cells=1", "--replicas=2", servers=2) as cluster:
        primary, backup = pair(cluster)
        create(cluster.service())
        shutil.copytree(backup.data_dir, tmp_path / "earlier")
        count(cluster.service())

        def etcd_has_both_writes():
            key = base64.b64encode(b"/embedserve/embedserve/reached/0").decode()
            with contextlib.closing(http.client.HTTPConnection(cluster.etcd.address)) as etcd:
                etcd.request("POST", "/v3/kv/range", json.dumps({"key": key}))
                found = json.load(etcd.getresponse()).get("kvs", [])
            return [base64.b64decode(entry["value"]) for entry in found] == [b"\x08\x02"]

        wait_until(etcd_has_both_writes)
        backup.kill()
        primary.kill()
        shutil.rmtree(backup.data_dir)
        (tmp_path / "earlier").rename(backup.data_dir)
        backup.start()
        backup.await_log("1 writes older than the cell has been")
        primary.start()
        cluster.settle()
        assert counts(cluster.service()) == {1}


def test_a_damaged_snapshot_does_not_keep_a_cell_from_having_a_backup(tmp_path):
    with Cluster(tmp_path, "--cells=1", "--replicas=2", servers=0) as cluster:
        primary = cluster.add()
        cluster.await_served()
        service = cluster.service()
        service.create("t", np.ones((100, 100)))
        service.call("CreateSnapshot", name="damaged")
        [file] = (primary.data_dir / "cells/0/snapshots").iterdir()
        service.call("CreateSnapshot", name="sound")
        file.chmod(0o600)
        file.write_bytes(file.read_bytes().replace(b"\x80\x3f", b"\x80\x40", 1))
        backup = cluster.add()
        cluster.settle()
        assert f"{file} is damaged" in primary.log()
        primary.stop()
        cluster.service(backup).call("RestoreSnapshot", name="sound")


def test_mixed_up_folders_and_addresses_are_refused(tmp_path):
    with Cluster(tmp_path, "--cells=2", servers=1) as cluster:
        [server] = cluster.servers
        create(cluster.service(), partitions=2)
        with pytest.raises(Exited, match="an --advertise of its own"):
            cluster.add(f"--advertise={server.address}")
        server.stop()
        cells = server.data_dir / "cells"
        for old, new in ("0", "swapped"), ("1", "0"), ("swapped", "1"):
            (cells / old).rename(cells / new)
        with pytest.raises(Exited, match="has the files of another cell"):
            server.start()


def test_a_full_queue_in_one_cell_leaves_no_write_in_part(tmp_path):
    with Cluster(tmp_path, "--cells=2", "--queue_mib=1", servers=2) as cluster:
        service = cluster.service()
        create(service, rows=4096, dim=128, partitions=2)
        ids = np.arange(4096)
        push = {
            "batch": batch([feature("t")], ids),
            "gradients": floats(np.full((4096, 128), -1, np.float32)),
        }
        for call in [service.start("Push", **push) for _ in range(24)]:
            call.result()
        assert (service.lookup("t", ids) == 24).all()
