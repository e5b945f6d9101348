"""Snapshots, imports and write ids."""

import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from servers import Server, wait_until
from stock_client import Service, array, batch, feature, floats, message, refused

SGD = {"sgd": {}, "learning_rate": 1}


def train(service, steps):
    for step in steps:
        gradients = np.random.default_rng(step).normal(size=(3, 5)).astype(np.float32)
        service.push("t", [step % 9, 4, 8], gradients)


def start_training(service):
    service.create(rows=9, dim=5, dtype="DTYPE_BFLOAT16", partitions=4, optimizer={"adam": {}})
    service.weigh("t", [1, 2, 8], [1, 2, 3])
    train(service, range(3))


def everything(service):
    draws = service.sample(20, table="t", seed=1)
    return [
        part.tobytes() for part in (service.scan(), service.state(), *draws)
    ], service.info().step


@pytest.mark.alone("a cluster has a file for each cell")
def test_training_goes_on_from_a_snapshot_on_other_shards_and_devices(service, tmp_path):
    start_training(service)
    saved = service.call("CreateSnapshot", name="three", overwrite=True).snapshot
    assert saved.steps == {"t": 3}
    train(service, [3])
    want = everything(service)

    service.create("later", rows=1, dim=1)
    service.call("RestoreSnapshot", name="three")
    assert [table.definition.name for table in service.call("ListTables").tables] == ["t"]
    train(service, [3])
    assert everything(service) == want

    with Server(tmp_path, "--devices=cpu,cpu") as other:
        shutil.copy(service.data_dir / "snapshots/three.snapshot", other.data_dir / "snapshots")
        elsewhere = Service(other.address)
        elsewhere.call("RestoreSnapshot", name="three", id=saved.id)
        train(elsewhere, [3])
        assert everything(elsewhere) == want


@pytest.mark.parametrize("durability", ["fsync", "process", "snapshot"])
def test_a_restart_keeps_everything(tmp_path, cpu, durability):
    start_training(cpu)
    train(cpu, [3])
    with Server(tmp_path, f"--durability={durability}", "--devices=cpu,cpu") as server:
        start_training(Service(server.address))
        if durability != "snapshot":
            server.kill()
    with Server(tmp_path, program="embedserve_simulated") as server:
        service = Service(server.address)
        train(service, [3])
        assert everything(service) == everything(cpu)


def test_names_are_checked_and_never_overwritten_by_accident(tmp_path):
    with Server(tmp_path) as server:
        service = Service(server.address)
        first = service.call("CreateSnapshot", name="b").snapshot
        with refused('"b"', code="ALREADY_EXISTS"):
            service.call("CreateSnapshot", name="b")
        service.call("CreateSnapshot", name="b", overwrite=True)
        with refused("overwritten", code="FAILED_PRECONDITION"):
            service.call("RestoreSnapshot", name="b", id=first.id)
        service.call("CreateSnapshot", name="a")
        assert [each.name for each in service.call("ListSnapshots").snapshots] == ["a", "b"]
        service.call("DeleteSnapshot", name="a")
        for method in ("RestoreSnapshot", "DeleteSnapshot"):
            with refused('"a"', code="NOT_FOUND"):
                service.call(method, name="a")
        for method in ("CreateSnapshot", "RestoreSnapshot", "DeleteSnapshot"):
            with refused("snapshot name"):
                service.call(method, name="../root")


def test_a_backup_that_is_reading_a_snapshot_outlives_its_deletion(tmp_path):
    with Server(tmp_path) as server:
        service = Service(server.address)
        service.create(rows=300_000, dim=128, initializer={"constant": {}})
        size = service.call("CreateSnapshot", name="s").snapshot.bytes
        with (server.data_dir / "snapshots/s.snapshot").open("rb") as backup:
            service.call("CreateSnapshot", name="s", overwrite=True)
            assert backup.seek(0, os.SEEK_END) == size
        service.clear()
        service.call("CreateSnapshot", name="s", overwrite=True)
        # Old files go after the answer. The snapshot and its checkpoint stay.
        wait_until(lambda: len(list(server.data_dir.rglob("*.snapshot"))) == 2)
        assert sum(file.stat().st_size for file in server.data_dir.rglob("*.snapshot")) < 1000


def push(service, **write_id):
    request = batch([feature("t")], [0])
    return service.call("Push", batch=request, gradients=floats([-4e4]), write_id=write_id)


def test_a_retry_is_applied_once_before_and_after_restarts(tmp_path):
    for restart in range(3):
        with Server(tmp_path) as server:
            service = Service(server.address)
            if restart == 0:
                service.create(values=[[4e4]], dtype="DTYPE_FLOAT16", optimizer=SGD)
            for _ in range(2):
                assert push(service, client=7, sequence=1).saturated == 1
            assert service.info().step == 1
            if restart == 1:
                service.call("CreateSnapshot", name="cuts-the-log")
            server.kill()


def test_a_retry_is_acknowledged_even_after_its_table_has_gone(cpu):
    cpu.create(values=[[0]], optimizer=SGD)
    client = int(np.random.default_rng().integers(2**62))
    push(cpu, client=client)
    cpu.clear()
    push(cpu, client=client)
    with refused(code="NOT_FOUND"):
        push(cpu, client=client, sequence=1)


def test_a_lookup_never_mixes_tables_from_before_and_after_a_restore(plain):
    for value in (1, 2):
        for name in "ab":
            plain.create(name, [[value]])
        plain.call("CreateSnapshot", name=f"all-{value}", overwrite=True)
    request = batch([feature("a"), feature("b")] * 10_000, np.zeros(20_000, np.int32))
    for turn in range(2 if plain.clustered else 30):
        lookups = [plain.start("Lookup", batch=request) for _ in range(3)]
        plain.call("RestoreSnapshot", name=f"all-{1 + turn % 2}")
        assert all(len(np.unique(array(each.result().values))) == 1 for each in lookups)


def test_replaced_tables_do_not_pile_up_on_disk(tmp_path):
    with Server(tmp_path, "--checkpoint_mib=1") as server:
        service = Service(server.address)
        for _ in range(6):
            table = {"name": "t", "rows": 1000, "dim": 500}
            send_import(service, np.ones(500_000, np.float32), table=table, replace=True)
        wait_until(lambda: len(list((server.data_dir / "checkpoints").iterdir())) <= 2)


def test_a_restore_refuses_writes_from_before_it(tmp_path):
    with Server(tmp_path) as server:
        service = Service(server.address)
        service.create(values=[[0]], optimizer=SGD)
        service.call("CreateSnapshot", name="s")
        push(service, sequence=1, epoch=0)
        assert service.call("RestoreSnapshot", name="s").epoch > 0
        server.kill()
    with Server(tmp_path) as server:
        service = Service(server.address)
        for sequence in (1, 2):
            with refused("restored", code="ABORTED"):
                push(service, sequence=sequence, epoch=0)
        assert service.scan() == 0
        push(service, sequence=3, epoch=service.call("GetStatus").epoch)
        assert service.scan() == 4e4


def test_checkpoints_keep_the_log_short(tmp_path):
    with Server(tmp_path, "--checkpoint_mib=1") as server:
        service = Service(server.address)
        service.create(rows=100, dim=1000, optimizer=SGD)
        for _ in range(10):
            service.push("t", range(100), np.ones((100, 1000), np.float32))
        wait_until(lambda: not (server.data_dir / "log/0000000001.log").exists())
        wait_until(lambda: service.call("GetStatus").log_bytes <= 1 << 20)
        want = service.scan()
        server.kill()
    with Server(tmp_path) as server:
        assert_array_equal(Service(server.address).scan(), want)


def test_a_file_that_cannot_grow_refuses_writes_while_reads_go_on(tmp_path):
    with Server(tmp_path, prefix=["prlimit", "--fsize=100000"]) as server:
        service = Service(server.address)
        service.create(rows=100, dim=1000, initializer={"constant": {}}, optimizer=SGD)
        with refused("log", code="RESOURCE_EXHAUSTED"):
            service.push("t", range(100), np.ones((100, 1000), np.float32))
        with refused("snapshot", code="RESOURCE_EXHAUSTED"):
            service.call("CreateSnapshot", name="s")
        assert not service.scan().any()
        service.push("t", [0], np.ones(1000, np.float32))
        server.kill()
    with Server(tmp_path) as server:
        assert Service(server.address).scan().sum() == -1000


def send_import(service, *chunks, commit=True, **first):
    first.setdefault("table", {"name": "t", "rows": 3, "dim": 2})
    requests = [first, *({"rows": floats(chunk)} for chunk in chunks), {"commit": commit}]
    messages = [message("ImportTableRequest", **fields) for fields in requests]
    return service.method("ImportTable", "stream_unary")(iter(messages)).table


def test_an_import_makes_a_table_or_fills_a_fresh_one(service):
    assert not send_import(service, [1, 2], np.float64([3, 4, 5, 6])).definition.HasField(
        "optimizer"
    )
    assert service.scan().tolist() == [[1, 2], [3, 4], [5, 6]]
    service.clear()
    service.create(rows=3, dim=2, padding_idx=0, optimizer=SGD)
    send_import(service, [1, 2, 3, 4, 5, 6])
    service.push("t", [1], [1, 1])
    assert service.scan().tolist() == [[1, 2], [2, 3], [5, 6]]
    with refused("has been written to", code="ALREADY_EXISTS"):
        send_import(service, [0] * 6)
    assert send_import(service, [9] * 6, replace=True).step == 0
    assert (service.scan() == 9).all()


@pytest.mark.parametrize(
    ("chunks", "fields", "cause"),
    [
        ([[1] * 4], {}, "3 rows, but 2 were sent"),
        ([[1] * 4, [1] * 4], {}, "more were sent"),
        ([[1] * 5], {}, "5 values"),
        ([[1] * 4, [1, np.nan]], {}, "from row 2 on"),
        ([[1] * 6], {"commit": False}, "no commit"),
    ],
)
def test_a_failed_import_changes_nothing(plain, chunks, fields, cause):
    with refused(cause):
        send_import(plain, *chunks, **fields)
    assert not plain.call("ListTables").tables
    plain.create(values=[[7, 7]] * 3)
    with refused(cause):
        send_import(plain, *chunks, replace=True, **fields)
    assert (plain.scan() == 7).all()
