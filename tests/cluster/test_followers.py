"""Read-only followers."""

import time

import grpc
import numpy as np
import pytest
from clusters import Cluster
from load import NO_ANSWER, Stock
from servers import wait_until
from stock_client import refused
from sums import CELLS, ROWS, TRAINERS, Sums, read_all, to_all

import embedserve


def await_writes(service, sums):
    def has_them():
        try:
            return (read_all(service) == sums.ceiling).all()
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND  # Tables may come late too.
            return False

    wait_until(has_them)


def lags(state):
    copies = [copy for server in state.servers for copy in server.copies]
    return [copy.lag_seconds for copy in copies if copy.role == "follower"]


def test_a_pool_sees_writes_and_takes_none(tmp_path):
    with Cluster(tmp_path, f"--cells={CELLS}", "--replicas=2", servers=2) as cluster:
        dies, stays = cluster.servers
        sums, stock = Sums(cluster.service()), Stock([stays.address])
        sums.train(0, stock.push)
        pool = [cluster.add("--follow=serving") for _ in range(2)]
        cluster.await_state(lambda state: len(lags(state)) == CELLS)
        cluster.settle()
        held = cluster.holders("follower")
        assert sorted(cell for cell, _ in held) == list(range(CELLS))
        assert {server for _, server in held} == set(pool)

        service = cluster.service(pool[0])
        await_writes(service, sums)
        ones = np.ones((1, TRAINERS), np.float32)
        with refused("follower", code="FAILED_PRECONDITION"):
            service.push("split", [0], ones)
        with refused("follower", code="FAILED_PRECONDITION"):
            service.call("DropTable", table="split")
        with embedserve.connect(pool[1].address) as client:
            assert (client.table("split").lookup(range(ROWS)) == sums.ceiling[0]).all()
            with pytest.raises(embedserve.FailedPrecondition, match="follower"):
                client.table("split").upsert([0], ones)

        # Training does not wait for them, and they find a cell's next primary.
        for follower in pool:
            follower.pause()
        sums.train(1, stock.push)
        for follower in pool:
            follower.resume()
        dies.kill()
        sums.train(2, stock.push)
        await_writes(service, sums)
        sums.verify(cluster.service(stays))


def test_lag_is_reported_and_limited(tmp_path):
    with Cluster(tmp_path, f"--cells={CELLS}", servers=1) as cluster:
        (primary,) = cluster.servers
        sums = Sums(cluster.service())
        follower = cluster.add("--follow=serving", "--max_lag=3s")
        service = cluster.service(follower)

        def await_lag(condition):
            cluster.await_state(
                lambda state: len(lags(state)) == CELLS and all(map(condition, lags(state))),
                follower,
            )

        await_lag(lambda lag: lag < 1)
        await_writes(service, sums)
        primary.kill()
        killed = time.monotonic()
        await_lag(lambda lag: lag > 3)
        assert min(lags(cluster.describe(follower))) < time.monotonic() - killed + 3
        with pytest.raises(grpc.RpcError) as caught:
            service.call("Lookup", timeout=0.5, batch=to_all(np.arange(ROWS)))
        assert caught.value.code() in NO_ANSWER

        primary.start()
        sums.train(0, Stock([primary.address]).push)
        await_writes(service, sums)
        await_lag(lambda lag: lag < 1)
