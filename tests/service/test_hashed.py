import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import array, batch, feature, floats, ints, message, refused

ODD_KEYS = [0, -1, -2, -3, -(2**63), 2**63 - 1]
SGD = {"sgd": {}, "learning_rate": 1}
COUNTER = {"dim": 1, "initializer": {"constant": {}}, "optimizer": SGD}


def held(service, table="t"):
    """The first value of each key's row."""
    pages = list(service.call("Scan", table=table, packed=True))
    pairs = [(k, r[0]) for p in pages for k, r in zip(array(p.ids), array(p.rows), strict=True)]
    assert len(pairs) == len(dict(pairs)) == sum(s.rows for s in service.info(table).shards)
    return dict(pairs)


def count(service, *keys):
    service.push("t", keys, [-1] * len(keys))


def look(service, ids, miss=None, lengths=None, mode=None, table="t", **more):
    request = batch([feature(table, mode)], ids, lengths, **more)
    reply = service.call("Lookup", batch=request, miss=miss)
    return array(reply.values), array(reply.found).astype(int).tolist()


def test_no_key_is_reserved(service):
    service.create(dim=1)
    service.upsert("t", ODD_KEYS, range(1, 7))
    values, found = look(service, [*ODD_KEYS, 1])
    assert (values.ravel().tolist(), found) == ([1, 2, 3, 4, 5, 6, 0], [1] * 6 + [0])
    assert look(service, np.array([-1, 5], np.int32))[1] == [1, 0]
    assert held(service) == dict(zip(ODD_KEYS, range(1, 7), strict=True))
    assert not service.partitions or sum(s.rows > 0 for s in service.info().shards) > 1


@pytest.mark.parametrize("dtype", ["DTYPE_FLOAT32", "DTYPE_BFLOAT16"])
@pytest.mark.parametrize("optimizer", ["sgd", "rowwise_adagrad", "adam"])
def test_it_trains_to_the_bits_of_an_indexed_table(service, cpu, dtype, optimizer):
    options = {"dim": 5, "seed": 1, "dtype": dtype, "padding_idx": 3, "max_norm": 2}
    options |= {"scale_grad_by_freq": True, "optimizer": {optimizer: {}, "learning_rate": 0.1}}
    service.create("hashed", **options)
    cpu.create("indexed", rows=300, **options)
    rng = np.random.default_rng(0)
    for mode, select in [(None, None), ("sum", None), ("mean", [2, 0, 2]), ("mean", None)] * 2:
        ids, lengths = rng.integers(300, size=70) // 3 * 3, [40, 0, 30]
        ids[1] = 3
        assert_array_equal(
            look(service, ids, "MISS_INITIAL", table="hashed")[0], cpu.lookup("indexed", ids)
        )
        gradients = rng.normal(size=(3 if mode else 70, 5)).astype(np.float32)
        service.push("hashed", ids, gradients, lengths, mode, select=select)
        cpu.push("indexed", ids, gradients, lengths, mode, select=select)
    keys = service.scan("hashed", "ids")
    assert 3 not in keys
    assert_array_equal(service.scan("hashed"), cpu.scan("indexed")[keys])
    if optimizer != "sgd":
        assert_array_equal(service.state("hashed"), cpu.state("indexed")[keys])


@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
@pytest.mark.parametrize("dtype", ["DTYPE_FLOAT16", "DTYPE_INT4"])
def test_a_missing_key_reads_exactly_as_the_row_that_stands_for_it(service, mode, dtype):
    learns = dtype == "DTYPE_FLOAT16"
    service.create(dim=9, dtype=dtype, padding_idx=-7, optimizer=SGD if learns else None)
    rng = np.random.default_rng(0)
    service.upsert("t", range(10), -1 - rng.random((10, 9)))
    ids, lengths = [*rng.integers(40, size=97).tolist(), -7, 1, 39], [1, 0, 96, 3]
    zeros, found = look(service, ids, None, lengths, mode)
    assert found == [0 <= key < 10 for key in ids]
    initial = look(service, ids, "MISS_INITIAL", lengths, mode)[0]
    assert (initial != zeros).any() == learns
    if learns:
        service.upsert("t", range(10, 40), look(service, range(10, 40), "MISS_INITIAL")[0])
        assert_array_equal(service.lookup("t", ids, lengths, mode), initial)
    service.upsert("t", range(10, 40), np.zeros((30, 9)))
    assert_array_equal(service.lookup("t", ids, lengths, mode), zeros)


def test_a_miss_can_be_an_error_that_names_its_place(service):
    service.create("indexed", [[1]])
    service.create(dim=1, padding_idx=0)
    service.upsert("t", [5], [2])
    request = batch([feature("indexed"), feature("t")], [0, 0, 5, 0])
    reply = service.call("Lookup", batch=request, miss="MISS_ERROR")
    assert (list(reply.values.floats), list(reply.found.ints)) == ([1, 1, 2, 0], [1, 1, 1, 0])
    with refused('table "t": ids[3] is -6', code="NOT_FOUND"):
        service.call("Lookup", batch=request | {"ids": ints([0, 0, 5, -6])}, miss="MISS_ERROR")
    assert not service.call("Lookup", batch=batch([feature("indexed")], [0])).HasField("found")


@pytest.mark.alone("each share has a limit of its own")
def test_the_padding_key_is_left_out_of_bags_and_never_evicted(service):
    service.create(dim=1, padding_idx=-1, max_rows=3, evict=True, optimizer=SGD)
    service.upsert("t", [-1], [9])
    for key in range(5):
        service.upsert("t", [key], [4])
    assert held(service) == {-1: 9, 3: 4, 4: 4}
    assert service.lookup("t", [-1, 3, -1], [3], "mean") == 4
    assert service.lookup("t", [-1]) == 9
    with refused("rows for 3 beside the padding", code="RESOURCE_EXHAUSTED"):
        count(service, 1, 2, 3)


def test_reads_create_nothing_and_count_nothing(service):
    service.create(**COUNTER, admit_after=2)
    for miss in [None, "MISS_INITIAL"] * 2:
        look(service, [1, 1], miss, [2], "sum")
    count(service, 1)
    assert held(service) == {}


@pytest.mark.alone("each share has a limit of its own")
def test_a_full_table_refuses_new_keys_whole_and_drops_none(service):
    service.create(**COUNTER, max_rows=100)
    count(service, *range(100))
    with refused("max_rows is 100", "such as 200", code="RESOURCE_EXHAUSTED"):
        count(service, 0, 200)
    with refused("max_rows is 100", code="RESOURCE_EXHAUSTED"):
        service.upsert("t", [0, 200], [5, 5])
    count(service, *range(100))
    service.call("Erase", table="t", ids=ints([7, 7, 1000]))
    count(service, 200)
    assert held(service) == {key: 2 for key in range(100) if key != 7} | {200: 1}
    assert service.info().step == 3


@pytest.mark.alone("each share has a limit of its own")
def test_the_least_recently_written_key_is_evicted(service):
    service.create(**COUNTER, max_rows=3, evict=True)
    for key in (1, 2, 3, 1):
        count(service, key)
    service.lookup("t", [2])
    count(service, 4)
    assert held(service) == {1: 2, 3: 1, 4: 1}
    count(service, 5, 3)  # 3 is the oldest, but this very write has it.
    assert held(service) == {3: 2, 4: 1, 5: 1}
    assert service.info().evicted == 2


@pytest.mark.parametrize("how", ["erase", "evict"])
@pytest.mark.alone("each share has a limit of its own")
def test_a_key_that_has_gone_starts_afresh_and_leaves_nothing_behind(service, how):
    options = {"dim": 2, "seed": 0, "optimizer": {"adagrad": {"initial_accumulator_value": 2}}}
    service.create(**options, max_rows=1, evict=True)
    service.create("fresh", **options)
    service.push("t", [1], [3, 4])
    service.weigh("t", [1], [5])
    if how == "erase":
        service.call("Erase", table="t", ids=ints([1]))
    for key in (2, 3, 1):
        service.call("Erase", table="fresh", ids=ints([2, 3]))
        for table in ("t", "fresh"):
            service.push(table, [key], [1, -1])
        for field in ("ids", "rows", "optimizer_state"):
            assert_array_equal(service.scan("t", field), service.scan("fresh", field))
        with refused("nothing can be drawn"):
            service.sample(1, table="t")


def test_admission_counts_pushes_and_drops_the_gradients_before_it(service):
    service.create(**COUNTER, admit_after=3)
    count(service, 1, 1, 1, 2)
    count(service, 1, 2)
    service.upsert("t", [3], [10])
    assert held(service) == {3: 10}
    service.push("t", [1, 3, 4, 5], [-8], [4], "mean")
    assert held(service) == {1: 2, 3: 12}
    service.call("Erase", table="t", ids=ints([1]))
    count(service, 1, 2)
    assert held(service) == {2: 1, 3: 12}


def test_keys_expire_unless_they_are_written_again(plain):
    plain.create(**COUNTER, ttl_seconds=2, padding_idx=-1)
    plain.create("long", dim=1, ttl_seconds=1e6)
    plain.upsert("long", [1], [1])
    start = time.monotonic()
    plain.upsert("t", np.arange(-1, 40_000), np.ones(40_001, np.float32))
    while plain.info().evicted < 39_999:
        assert time.monotonic() - start < 60
        count(plain, 0)
        time.sleep(0.02)
    assert time.monotonic() - start > 2
    assert set(held(plain)) == {-1, 0}
    assert held(plain, "long") == {1: 1}


def test_sampling_covers_just_the_keys_that_are_there(service, cpu):
    def prepare(on, name):
        on.create(name, dim=2, seed=0, partitions=4, padding_idx=0)
        with refused("it has no keys"):
            on.sample(1, table=name)
        on.upsert(name, range(-300, 300), np.arange(1200))
        on.call("Erase", table=name, ids=ints(range(-300, 300, 3)[:100]))

    prepare(service, "t")
    prepare(cpu, "twin")
    keys = set(held(service)) - {0}
    ids, log_probs = service.sample(498, table="t", distinct=True, exclude=ints([1, 999]), seed=1)
    assert set(ids) == keys - {1}
    assert_allclose(log_probs, -np.log(499), rtol=1e-6)
    twin = cpu.sample(498, table="twin", distinct=True, exclude=ints([1]), seed=1)[0]
    assert np.array_equal(ids, twin) or service.clustered

    with refused("ids[1] is 999", code="NOT_FOUND"):
        service.weigh("t", [1, 999], [1, 1])
    weights = {"ids": ints([1, 999, -299]), "weights": floats([1, 5, 3])}
    service.call("SetSamplingWeights", table="t", skip_missing=True, **weights)
    before = service.sample(200, table="t", seed=2)[0]
    assert 125 < (before == -299).sum() == 200 - (before == 1).sum() < 175
    service.upsert("t", range(1000, 9000), np.zeros(16_000, np.float32))  # It grows.
    reply = service.call(
        "Sample", table="t", count=200, seed=2, include_rows=True, given_ids=ints([1, 999, 2])
    )
    assert_array_equal(array(reply.ids), before)
    assert_array_equal(array(reply.rows), service.lookup("t", before))
    assert_allclose(array(reply.given_log_probs), [np.log(0.25), -np.inf, -np.inf], rtol=1e-6)


def test_ranks_and_pieces_merge_by_key(service):
    service.create(**COUNTER, admit_after=2)
    for step in (1, 2):
        shares = [[([5, -9], [-2, -4]), ([5], [-2])], [([7, 5], [-6, -2])]]
        for rank, pieces in enumerate(shares):
            for index, (ids, gradients) in enumerate(pieces):
                piece = {"step_id": step + 900, "rank": rank, "index": index}
                request = batch([feature("t")], ids)
                service.call("Push", batch=request, gradients=floats(gradients), piece=piece)
        votes = [
            {"step_id": step + 900, "pieces": len(pieces), "rank": {"rank": rank, "world_size": 2}}
            for rank, pieces in enumerate(shares)
        ]
        norms = [service.start("MeasureStep", **vote) for vote in votes]
        assert norms[0].result().norm == pytest.approx(np.linalg.norm([3, 2, 3]))
        for commit in [service.start("CommitStep", **vote) for vote in votes]:
            commit.result()
        assert held(service) == ({5: 3, -9: 2, 7: 3} if step == 2 else {})


@pytest.mark.alone("each share has a limit of its own")
def test_concurrent_writers_and_readers_never_mix_keys_up(fast_service):
    service, limit = fast_service, 3000
    service.create(**COUNTER | {"dim": 2}, max_rows=limit, evict=True)

    def write(seed):  # A row is always n * [key, 1].
        rng = np.random.default_rng(seed)
        for step in range(1, 120):
            keys = rng.integers(300 * step, size=150)
            service.push("t", keys, -np.stack([keys, keys * 0 + 1], 1).astype(np.float32))

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, seed) for seed in range(3)]
        keys = np.arange(0, 30_000, 7)
        while not all(writer.done() for writer in writers):
            values, found = look(service, keys)
            assert_array_equal(values[:, 0], keys * values[:, 1])
            assert_array_equal(values[:, 1] > 0, found)
        for writer in writers:
            writer.result()
    info = service.info()
    assert len(held(service)) == limit
    assert info.evicted > 5 * limit
    assert sum(shard.bytes for shard in info.shards) < 2 * limit * 8


def test_the_index_takes_at_most_32_bytes_a_key(cpu):
    cpu.create(dim=1)
    for size in range(50_000, 1_000_001, 50_000):
        cpu.upsert("t", np.arange(size - 50_000, size) * 977, np.zeros(50_000, np.float32))
        assert size < 200_000 or 16 < cpu.info().index_bytes / size <= 32
    assert len(np.unique(cpu.scan("t", "ids"))) == size


def test_an_import_keeps_every_key_or_changes_nothing(service):
    def load(*parts, **table):
        requests = [{"ids": ints(ids), "rows": floats(np.float32(ids))} for ids in parts]
        requests[0]["table"] = {"name": "t", "dim": 1} | table
        requests[-1]["commit"] = True
        call = service.method("ImportTable", "stream_unary")
        call(message("ImportTableRequest", **request) for request in requests)

    with refused("comes again" if service.clustered else "key 2 comes again in row 3"):
        load([1, 2], [3, 2])
    with refused("max_rows is 3", code="RESOURCE_EXHAUSTED"):
        load([1, 2], [3, 4], max_rows=3, evict=True)
    with refused("indexed, so its rows have no ids"):
        load([0, 1], rows=2)
    assert not service.call("ListTables").tables
    load([-5, 9], list(range(100, 400)), partitions=3)
    assert held(service) == {key: key for key in [-5, 9, *range(100, 400)]}


def test_a_snapshot_has_nothing_of_an_erased_key(cpu):
    cpu.create(dim=4)
    secret, kept = np.float32([[1.25, 7.5, 9.75, 3.125], [2.25, 8.5, 1.75, 4.125]])
    cpu.upsert("t", [0x1122334455667788, 2], np.stack([secret, kept]))
    cpu.call("Erase", table="t", ids=ints([0x1122334455667788]))
    cpu.call("CreateSnapshot", name="erased", overwrite=True)
    saved = (cpu.data_dir / "snapshots/erased.snapshot").read_bytes()
    cpu.call("DeleteSnapshot", name="erased")
    assert kept.tobytes() in saved
    assert secret.tobytes() not in saved
    assert np.int64(0x1122334455667788).tobytes() not in saved


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rows": 4, "max_rows": 4}, "are for hashed tables"),
        ({"evict": True}, "evict needs max_rows"),
        ({"max_rows": 0}, "max_rows is 0"),
        ({"ttl_seconds": 0}, "ttl_seconds is 0"),
        ({"ttl_seconds": np.nan}, "ttl_seconds is nan"),
        ({"admit_after": 256}, "admit_after is 256"),
        ({"admission_keys": 8}, "needs an admit_after"),
        ({"gpu_share": 1.5}, "gpu_share is 1.5"),
    ],
)
def test_bad_definitions_are_refused(plain, fields, cause):
    with refused(cause):
        plain.create(dim=1, **fields)


def test_an_indexed_table_has_no_erase(plain):
    plain.create(values=[[1]])
    with refused("indexed"):
        plain.call("Erase", table="t", ids=ints([0]))
