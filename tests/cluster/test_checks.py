"""The fault suite's own checks fail when they should. One server is tampered with to show it."""

import numpy as np
import pytest
from load import Load, Stock
from servers import Server
from stock_client import Service
from sums import TABLES, TRAINERS, Sums, count_pushes

IDS = np.arange(3)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, "--devices=cpu", "--durability=process") as server:
        server.service = Service(server.address)
        yield server


@pytest.mark.parametrize(("times", "complaint"), [(0, "stale"), (2, "more than was sent")])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_push_that_is_lost_or_doubled(server, times, complaint, pooled):
    sums, stock = Sums(server.service), Stock([server.address])
    bags = ("sum", [len(IDS)] * len(TABLES)) if pooled else (None, None)

    def read():
        sums.check_read(IDS, lambda: stock.lookup(IDS, *bags), pooled)

    sums.train(0, stock.push)
    read()
    sums.verify(server.service)
    sums.train(0, lambda *push: [stock.push(*push) for _ in range(times)])
    with pytest.raises(AssertionError, match=complaint):
        read()
    with pytest.raises(AssertionError, match="exactly once"):
        sums.verify(server.service)


def test_zeros_in_place_of_a_row(server):
    sums, stock = Sums(server.service), Stock([server.address])
    server.service.call("Erase", table="hashed", ids={"ints": [1]})
    with pytest.raises(AssertionError, match="stale"):
        sums.check_read(IDS, lambda: stock.lookup(IDS, None, None))


def test_a_push_that_is_there_in_part(server):
    sums, stock = Sums(server.service), Stock([server.address])
    for trainer in 0, 2, 2:
        sums.train(trainer, stock.push)
    assert count_pushes(server.service) == [1, 0, 2, 0]
    sums.train(1, lambda ids, all: server.service.push("split", ids, all[: len(ids)]))
    with pytest.raises(AssertionError, match="part of a push"):
        count_pushes(server.service)


def test_tampering_after_a_load(server, tmp_path):
    service = server.service
    with Load([server.address]) as load:
        load.await_progress()
    load.verify(service, tmp_path / "untouched")

    row = service.lookup("adam_split", [7])
    service.upsert("adam_split", [7], np.nextafter(row, np.float32(9)))
    with pytest.raises(AssertionError, match=r"adam_split .* in \['rows'\]"):
        load.verify(service, tmp_path / "one bit")

    service.push("whole", [0], np.zeros((1, TRAINERS), np.float32))
    with pytest.raises(AssertionError, match="exactly one step"):
        load.sums.verify(service)

    service.upsert("split", [0], np.ones((1, TRAINERS), np.float32))
    with pytest.raises(AssertionError, match="stale"), load.witness(server):
        pass


def test_a_request_that_fails(server):
    with pytest.raises(Exception, match='"whole"'), Load([server.address]) as load:
        server.service.call("DropTable", table="whole")
        load.await_progress()
