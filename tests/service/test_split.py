"""Tables that a cluster splits, beside the same tables on one server."""

import itertools

import grpc
import numpy as np
import pytest
from clusters import Cluster
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import array, batch, feature, floats, ints, refused
from test_properties import random_batch, random_push, random_tables
from test_sample import assert_shares, weighted

SGD = {"sgd": {}, "learning_rate": 1}


@pytest.fixture
def cluster(connect):
    return connect("cluster")


def test_a_split_table_is_on_several_servers(cluster):
    shards = cluster.create(rows=50, dim=1, partitions=12).shards
    assert (len({shard.cell for shard in shards}), sum(shard.rows for shard in shards)) == (5, 50)
    assert len({shard.server for shard in shards}) == 3


@pytest.mark.parametrize("seed", range(3))
def test_lookups_are_one_servers_to_the_byte_when_no_sum_is_rounded(cluster, cpu, seed):
    rng = np.random.default_rng(seed)
    tables = random_tables(rng)
    for name, options in tables.items():
        # Only half of a hashed table's keys are there.
        ids = range(0, options["rows"], 2 if name == "c" else 1)
        rows = rng.integers(1, 100, (len(ids), options["dim"])) * rng.choice([-1, 1])
        padded = {"zero_padding": name == "b" and options["padding_idx"] is not None}
        for service in cluster, cpu:
            service.create(name, **options | padded | ({"rows": None} if name == "c" else {}))
            service.upsert(name, ids, rows)
    for dtype in ["DTYPE_FLOAT32", "DTYPE_FLOAT16", "DTYPE_BFLOAT16"] * 20:
        request = random_batch(rng, tables, [None, "sum", "mean", "max"])[0]
        if "weights" in request:
            request["weights"] = floats(rng.integers(1, 5, request["ids"]["shape"]))
        assert cluster.call("Lookup", batch=request, dtype=dtype) == cpu.call(
            "Lookup", batch=request, dtype=dtype
        )


def test_bags_of_a_whole_table_keep_their_bits_beside_a_split_one(cluster, cpu):
    features = [feature("whole", "mean"), feature("split", "max"), feature("whole", "sum")]
    request = batch(features, np.arange(300) % 70, [100] * 3)
    for service in cluster, cpu:
        service.create("whole", rows=70, dim=9, partitions=1)
        service.create("split", rows=70, dim=5, partitions=4)
    assert cluster.call("Lookup", batch=request) == cpu.call("Lookup", batch=request)


def test_a_half_precision_sum_is_rounded_once(cluster):
    cluster.create(values=[[2048], [1], [0], [0], [1], [1]])
    request = batch([feature("t", "sum")], [0, 4, 1], [3])  # Neither 2049 nor 1 + 2048 fits.
    assert array(cluster.call("Lookup", batch=request, dtype="DTYPE_FLOAT16").values) == 2050


def test_steps_of_two_ranks_leave_one_servers_bits(cluster, cpu):
    def train(service):
        rng = np.random.default_rng(5)
        tables = random_tables(rng)
        for name, options in tables.items():
            service.create(name, **options | {"partitions": 12})
        for step in np.random.default_rng().integers(2**62, size=5).tolist():
            for rank, index in itertools.product(range(2), range(3)):
                piece = {"step_id": step, "rank": rank, "index": index}
                service.call("Push", **random_push(rng, tables)[0], piece=piece)
            votes = [{"rank": rank, "world_size": 2} for rank in range(2)]
            for call in [
                service.start("CommitStep", step_id=step, pieces=3, rank=v) for v in votes
            ]:
                call.result()
        return list(service.call("Scan", table="a", more_tables="bc", include_optimizer_state=True))

    assert train(cluster) == train(cpu)


def push(ids, gradients, table="t", **fields):
    return "Push", {"batch": batch([feature(table)], ids), "gradients": floats(gradients)} | fields


def upsert(table, ids, rows):
    return {"table": table, "ids": ints(ids), "rows": floats(rows)}


def weigh(table, ids, weights):
    return "SetSamplingWeights", {"table": table, "ids": ints(ids), "weights": floats(weights)}


def test_a_refusal_has_one_servers_words_and_changes_nothing(cluster, cpu):
    def state(service):
        return [(service.scan(t).tolist(), service.info(t).step) for t in ("t", "keys")] + [
            service.info(t).has_sampling_weights for t in ("t", "keys")
        ]

    for service in cluster, cpu:
        service.create(rows=9, dim=1, optimizer=SGD)
        service.create("keys", dim=1, optimizer=SGD)
        service.upsert("keys", range(20), range(20))
    before = state(cluster)
    for method, fields in [
        push([0, 1, 2, 9], [1] * 4),
        push([0, 1, 2, 3], [1, 1, 1, np.inf]),
        push([0, 1], [1]),
        push([0, 1], [1, 1], learning_rate=-1),
        push([0, 1], [1, 1], piece={"index": -1}),
        push([0, 1], [1, 1], piece={}, learning_rate=1),
        push([0], [1], "absent"),
        push([0], [1], "t@1"),
        ("Upsert", upsert("t", [1, 2, -1], [1, 1, 1])),
        ("BatchUpsert", {"requests": [upsert("t", [1], [1]), upsert("keys", [5], [np.nan])]}),
        ("BatchUpsert", {"requests": [upsert("t", [1], [1]) | {"write_id": {}}]}),
        ("Erase", {"table": "t", "ids": ints([1, 2])}),
        weigh("t", [0, 1, 2], [1, 1, -1]),
        weigh("keys", [0, 1, 77, 2, 55, 66], [1] * 6),
        ("Lookup", {"batch": batch([feature("keys")], [3, 88, 4, 99]), "miss": "MISS_ERROR"}),
        ("Lookup", {"batch": batch([feature("t")], [3]), "dtype": "DTYPE_INT8"}),
        ("Sample", {"table": "t", "count": 10, "distinct": True}),
        ("Sample", {"table": "t", "count": 8, "distinct": True, "exclude": ints([1, 2])}),
        ("BatchSample", {"requests": [{"table": "t"}, {"table": "t", "exclude": ints([0, 9])}]}),
    ]:
        errors = [service.start(method, **fields).exception() for service in (cluster, cpu)]
        assert isinstance(errors[1], grpc.RpcError), fields
        assert (errors[0].code(), errors[0].details()) == (errors[1].code(), errors[1].details())
    assert state(cluster) == before


def test_a_write_that_fills_one_share_says_that_the_others_have_it(cluster):
    cluster.create("small", dim=1, max_rows=1, partitions=1)
    cluster.create(values=[[0]] * 4)
    requests = [upsert("t", range(4), [1] * 4), upsert("small", [1, 2], [1, 1])]
    with refused("applied in part", 'table "small": max_rows is 1', code="RESOURCE_EXHAUSTED"):
        cluster.call("BatchUpsert", requests=requests)
    assert cluster.scan().sum() >= 3


def test_a_write_that_is_sent_again_is_applied_once_in_each_cell(cluster):
    cluster.create(values=[[0]] * 4, optimizer=SGD)
    write_id = {"client": int(np.random.default_rng().integers(2**62))}
    for _ in range(2):
        cluster.call("Push", **push(range(4), [1] * 4, write_id=write_id)[1])
    assert (cluster.scan().ravel().tolist(), cluster.info().step) == ([-1] * 4, 1)


def test_each_order_of_distinct_draws_is_as_likely_as_on_one_server(cluster):
    weights = np.array([1, 2, 7, 0, 4, 30])  # 0 and 4 are in one share, and 1 and 5 in another.
    weighted(cluster, weights)
    request = {"table": "t", "count": 2, "distinct": True, "exclude": ints([5])}
    replies = cluster.call("BatchSample", requests=[request | {"seed": s} for s in range(6000)])
    first, second = np.array([reply.ids.ints for reply in replies.responses]).T
    left = weights[:5]
    odds = np.outer(left / 14 / (14 - left), left) * (1 - np.eye(5))
    assert_shares(first * 5 + second, odds.ravel())


@pytest.mark.parametrize("distinct", [False, True])
def test_shares_of_very_unequal_weight_give_the_global_distribution(cluster, distinct):
    weights = np.tile(np.float32([1, 0, 90, 9]), 100_000)
    weighted(cluster, weights)
    ids, log_probs = cluster.sample(3000, table="t", seed=1, distinct=distinct)
    for part in ids, ids[:500], ids[-500:]:
        assert_shares(part % 4, [0.01, 0, 0.9, 0.09])
    assert not distinct or len(set(ids)) == len(ids)
    assert_allclose(log_probs, np.log(weights[ids] / 1e7), rtol=1e-6)
    assert_array_equal(cluster.sample(3000, table="t", seed=1, distinct=distinct)[0], ids)


def test_a_whole_table_gives_one_servers_draws(cluster, cpu):
    request = {"table": "t", "count": 30, "seed": 4, "distinct": True, "include_rows": True}
    for service in cluster, cpu:
        weighted(service, np.arange(50), partitions=1)
    assert cluster.call("Sample", **request) == cpu.call("Sample", **request)


def test_shares_on_a_gpu_have_the_rows_and_draws_of_those_on_a_cpu(cluster, tmp_path):
    def use(service):
        service.create(rows=90, dim=3, dtype="DTYPE_FLOAT16", partitions=12, optimizer=SGD)
        service.push("t", range(90), [1e-4] * 270)
        service.weigh("t", range(90), 0.5 ** np.arange(90))
        fields = {"distinct": True, "include_rows": True, "given_ids": ints([5, 0])}
        return service.call("Sample", table="t", count=80, seed=1, **fields)

    with Cluster(tmp_path, "--cells=5", servers=0) as gpus:
        gpus.add("--devices=cuda:0", program="embedserve_simulated")
        gpus.settle()
        assert use(gpus.service()) == use(cluster)


def test_a_scan_of_wide_rows_is_in_order_and_within_what_stock_clients_accept(cluster, cpu):
    for service in cluster, cpu:
        service.create(rows=103, dim=8192, partitions=7, optimizer={"adam": {}})
    pages = list(cluster.call("Scan", table="t", include_optimizer_state=True))
    assert max(page.ByteSize() for page in pages) < 4 << 20
    assert_array_equal(np.concatenate([array(page.ids) for page in pages]), np.arange(103))
    assert_array_equal(np.concatenate([array(page.rows) for page in pages]), cpu.scan())
