"""Batching, streams, start-up and shutdown."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from servers import Exited, Server
from stock_client import Service, array, batch, feature, floats, message, refused

T = [[1, 2], [3, 4], [5, 6], [7, 8]]
SGD = {"sgd": {}, "learning_rate": 1}


def test_concurrent_requests_share_a_batch_and_a_bad_one_harms_nobody(tmp_path):
    with Server(tmp_path, "--devices=cpu", "--batch_wait=500ms") as server:
        service = Service(server.address)
        service.create(values=T, padding_idx=1)
        service.weigh("t", [2], [1])
        bag = service.start("Lookup", batch=batch([feature("t", "mean")], [0, 1, 2], [3]))
        bad = service.start("Lookup", batch=batch([feature("t")], [4]))
        overdrawn = service.start("Sample", table="t", count=2, distinct=True)
        sample = service.start("Sample", table="t", count=2)
        rows = service.start("Lookup", batch=batch([feature("t")], [3]))
        assert array(bag.result().values).tolist() == [[3, 4]]
        assert array(sample.result().ids).tolist() == [2, 2]
        assert array(rows.result().values).tolist() == [[7, 8]]
        for failing in (bad, overdrawn):
            with refused('table "t"'):
                failing.result()
        status = service.call("GetStatus")
        assert status.read_batches < status.reads == 4


def test_a_deadline_that_passes_in_the_queue_is_not_executed(tmp_path):
    with Server(tmp_path, "--devices=cpu", "--batch_wait=500ms") as server:
        service = Service(server.address)
        service.create(values=T)
        with refused(code="DEADLINE_EXCEEDED"):
            service.start("Lookup", timeout=0.1, batch=batch([feature("t")], [0])).result()
        assert service.lookup("t", [0]).tolist() == [[1, 2]]
        assert service.call("GetStatus").reads == 1


def test_a_write_that_expires_behind_a_slow_one_is_not_applied(tmp_path):
    with Server(tmp_path, "--devices=cpu", "--threads=1") as server:
        service = Service(server.address)
        service.create(values=T, optimizer=SGD)
        slow = service.start("CreateTable", table={"name": "slow", "rows": 4_000_000, "dim": 128})
        pages = Path(f"/proc/{server.process.pid}/statm")
        while not slow.done() and int(pages.read_text().split()[1]) < 40_000:
            time.sleep(0.001)  # Until it is filling the table.
        request = {"batch": batch([feature("t")], [0]), "gradients": floats([1, 1])}
        with refused(code="DEADLINE_EXCEEDED"):
            service.start("Push", timeout=0.05, **request).result()
        slow.result()
        service.upsert("t", [], [])
        assert service.info().step == 0


@pytest.mark.alone("a write is atomic in each cell")
def test_readers_see_each_push_wholly_while_draws_mask_weights(service):
    service.create(rows=8, dim=4, initializer={"constant": {}}, optimizer=SGD)
    service.weigh("t", range(8), [1e20] + [1] * 7)

    def push():
        service.push("t", range(8), [-1] * 32)

    def read():
        assert len(np.unique(service.lookup("t", range(8)))) == 1

    def draw():
        assert set(service.sample(20, table="t")[0]) == {0}

    def draw_masked():
        assert len(set(service.sample(8, table="t", distinct=True)[0])) == 8

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda work: work(), [push, read, draw, draw_masked] * 50))
    assert (service.scan() == 50).all()


def exchange(service, timeout_ms=None):
    requests = queue.SimpleQueue()
    headers = [("embedserve-timeout-ms", str(timeout_ms))] if timeout_ms is not None else []
    replies = service.method("Exchange", "stream_stream")(iter(requests.get, None), None, headers)

    def call(**fields):
        requests.put(message("ExchangeRequest", **fields))
        return next(replies)

    return call


def test_exchange_answers_in_order_and_ends_on_a_failure(plain):
    plain.create(values=T, optimizer=SGD)
    call = exchange(plain)
    first = batch([feature("t")], [0])
    assert call(push={"batch": first, "gradients": floats([1, 1])}).HasField("push")
    assert call(lookup={"batch": first}).lookup.values.floats == [0, 1]
    assert call(sample={"weights": floats([0, 1]), "count": 1}).sample.ids.ints == [1]
    with refused("ids[0] is 9"):
        call(lookup={"batch": batch([feature("t")], [9])})


def test_a_streams_timeout_is_for_each_request(tmp_path):
    with Server(tmp_path, "--devices=cpu", "--batch_wait=200ms") as server:
        service = Service(server.address)
        service.create(values=T)
        lookup = {"batch": batch([feature("t")], [0])}
        with refused("in the queue", code="DEADLINE_EXCEEDED"):
            exchange(service, timeout_ms=100)(lookup=lookup)
        call = exchange(service, timeout_ms=3000)
        assert call(lookup=lookup).lookup.values.floats == [1, 2]
        time.sleep(3)
        assert call(lookup=lookup).lookup.values.floats == [1, 2]
        for wrong in 0, "1s":
            with refused("embedserve-timeout-ms must be"):
                exchange(service, wrong)(lookup=lookup)


def test_bytes_that_are_no_message_are_refused(plain):
    with refused("not a valid embedserve.v1.LookupRequest"):
        plain.channel.unary_unary("/embedserve.v1.EmbeddingService/Lookup")(b"\xff\xff\xff")


def test_sigterm_ends_idle_streams_and_finishes_calls_in_flight(tmp_path):
    with Server(tmp_path, "--devices=cpu", "--batch_wait=1s", "--grace=1h") as server:
        service = Service(server.address)
        service.create(values=T, optimizer=SGD)
        call = exchange(service)
        call(push={"batch": batch([feature("t")], [])})
        waiting = service.start("Lookup", batch=batch([feature("t")], [0]))
        service.call("GetStatus")  # On the same connection, so the lookup has arrived.
        time.sleep(0.1)
        server.stop()
        assert waiting.result().values.floats == [1, 2]
        with refused("shutting down", code="UNAVAILABLE"):
            call(push={})


def assert_exits(folder, flags, reason):
    with pytest.raises(Exited) as exited:
        Server(folder, *flags).stop()
    assert exited.value.args[0] == 1
    assert reason in exited.value.args[1]


def test_a_second_server_on_the_same_port_or_directory_exits(tmp_path):
    with Server(tmp_path) as first:
        assert_exits(tmp_path, [], "in use by another server")
        flags = [f"--listen={first.address}", f"--data_dir={tmp_path}/other"]
        assert_exits(tmp_path, flags, "the port is in use")


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--devices=cuda:99", "cannot use cuda:99"),
        ("--devices=gpu", '"gpu" is neither'),
        ("--devices=cpu,", '"" is neither'),
        ("--listen=50051", "not HOST:PORT"),
        ("--threads=-1", "--threads"),
        ("serve", "unexpected argument"),
    ],
)
def test_bad_flags_are_explained(tmp_path, flag, reason):
    assert_exits(tmp_path, [flag], reason)


def test_auto_says_why_it_uses_the_cpu(tmp_path):
    with Server(tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}) as server:
        assert "using the CPU: " in server.log()
        assert [s.device for s in Service(server.address).call("GetStatus").shards] == ["cpu"]


def test_auto_takes_every_gpu(tmp_path):
    with Server(tmp_path, program="embedserve_simulated") as server:
        shards = Service(server.address).call("GetStatus").shards
        assert [shard.device for shard in shards] == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize("header", [None, "Bearer secreT", "Bearer secret1", "Bearer ", "secret"])
def test_only_the_token_is_let_in(tmp_path, header):
    with Server(tmp_path, env={"EMBEDSERVE_TOKEN": "secret"}) as server:
        tables = Service(server.address).method("ListTables")
        request = message("ListTablesRequest")
        assert not tables(request, metadata=[("authorization", "Bearer secret")]).tables
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            tables(request, metadata=[("authorization", header)] if header else [])
        assert "secret" not in server.log()
