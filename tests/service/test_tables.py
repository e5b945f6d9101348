import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import array, floats, ints, refused


def test_creating_again_succeeds_only_with_the_same_meaning(plain):
    plain.create(values=[[1], [2]], padding_idx=-1, optimizer={"adam": {}})
    same = {"padding_idx": 1, "dtype": "DTYPE_FLOAT32", "optimizer": {"adam": {"beta1": 0.9}}}
    plain.create(rows=2, dim=1, **same)
    assert plain.scan().tolist() == [[1], [2]]
    with refused("dim", "1 -> 3", code="ALREADY_EXISTS"):
        plain.create(rows=2, dim=3, **same)
    with refused("optimizer.adam.beta1", code="ALREADY_EXISTS"):
        plain.create(rows=2, dim=1, **same | {"optimizer": {"adam": {"beta1": 0}}})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": ""}, "table name"),
        ({"name": "../x"}, "table name"),
        ({"name": "a\nb"}, r"a\nb"),
        ({"name": "x" * 100_000}, "table name"),
        ({"dim": 0}, "dim is 0"),
        ({"dim": 8193}, "dim is 8193"),
        ({"rows": 0}, "rows is 0"),
        ({"dtype": "DTYPE_INT32"}, "dtype is int32"),
        ({"padding_idx": 4}, "padding_idx is 4"),
        ({"padding_idx": -5}, "padding_idx is -5"),
        ({"zero_padding": True}, "needs a padding_idx"),
        ({"max_norm": np.nan}, "max_norm is nan"),
        ({"partitions": 0}, "partitions is 0"),
        ({"initializer": {"normal": {"stddev": -1}}}, "stddev is -1"),
        ({"initializer": {"uniform": {"low": 2}}}, "high - low"),
        ({"initializer": {"constant": {"value": 1e5}}, "dtype": "DTYPE_FLOAT16"}, "cannot hold"),
        ({"optimizer": {"learning_rate": 1}}, "optimizer.kind is missing"),
        ({"optimizer": {"sgd": {}, "weight_decay": -1}}, "optimizer.weight_decay is -1"),
        ({"optimizer": {"adam": {"beta2": 1}}}, "optimizer.adam.beta2 is 1"),
    ],
)
def test_bad_definitions_are_refused(plain, fields, cause):
    with refused(cause):
        plain.call("CreateTable", table={"name": "t", "rows": 4, "dim": 2} | fields)
    assert not plain.call("ListTables").tables


@pytest.mark.parametrize("rows", [4 * 10**9, 2**62])
def test_a_table_that_cannot_fit_is_refused(service, rows):
    with refused('"t"', code="RESOURCE_EXHAUSTED"):
        service.create(rows=rows, dim=8192)


def test_a_missing_table_is_named(plain):
    plain.create(rows=1, dim=1)
    plain.call("DropTable", table="t")
    for call in ("GetTable", "DropTable", "Upsert", "Sample", "SetSamplingWeights"):
        with refused('"t"', code="NOT_FOUND"):
            plain.call(call, table="t")
    with refused('"t"', code="NOT_FOUND"):
        plain.scan()


def test_initializers(cpu):
    shape = {"rows": 2000, "dim": 50}
    cpu.create("default", **shape)
    cpu.create("normal", **shape, initializer={"normal": {"mean": 3, "stddev": 0.5}})
    cpu.create("uniform", **shape, initializer={"uniform": {"low": -2, "high": 0}})
    cpu.create("constant", **shape, initializer={"constant": {"value": 1.5}})
    for name, mean, stddev in [("default", 0, 1), ("normal", 3, 0.5), ("uniform", -1, 3**-0.5)]:
        assert_allclose([cpu.scan(name).mean(), cpu.scan(name).std()], [mean, stddev], atol=0.015)
    assert -2 <= cpu.scan("uniform").min() < cpu.scan("uniform").max() < 0
    assert (cpu.scan("constant") == 1.5).all()


def test_initial_values_depend_on_the_seed_and_the_id_alone(service, cpu):
    cpu.create("whole", rows=101, dim=7, seed=0, partitions=1)
    service.create("split", rows=90, dim=7, seed=0, partitions=7)
    service.create("named", rows=90, dim=7)
    assert_array_equal(service.scan("split"), cpu.scan("whole")[:90])
    assert (service.scan("named") != service.scan("split")).all()


def test_small_tables_stay_whole_and_spread_over_the_shards(connect):
    service = connect("three_cpus")
    service.partitions = None
    shards = [service.create(name, rows=10, dim=4).shards for name in "cab"]
    assert sorted(shard.index for (shard,) in shards) == [0, 1, 2]
    assert [t.definition.name for t in service.call("ListTables").tables] == ["a", "b", "c"]


def test_the_last_of_repeated_ids_wins(service):
    service.create(values=[[0], [0], [0]])
    service.upsert("t", [1, 2, 1, 1], [5, 6, 7, 8])
    assert service.scan().ravel().tolist() == [0, 8, 6]


def test_a_batch_of_upserts_is_applied_whole_or_not_at_all(service):
    service.create("a", [[1]])
    service.create("b", [[2]])

    def upsert(table, at, value):
        return {"table": table, "ids": ints([at]), "rows": floats([value])}

    with refused('requests[1]: table "b": ids[0] is 1'):
        service.call("BatchUpsert", requests=[upsert("a", 0, 3), upsert("b", 1, 4)])
    assert service.scan("a") == 1
    service.call("BatchUpsert", requests=[upsert("a", 0, 3), upsert("b", 0, 4), upsert("a", 0, 5)])
    assert (service.scan("a"), service.scan("b")) == (5, 4)


def test_scan_streams_several_tables_in_pages_that_stock_clients_accept(fast_service):
    values = np.arange(3000 * 500, dtype=np.float32).reshape(3000, 500)
    fast_service.create("a", values)
    fast_service.create("b", [[7]])
    *pages, last = fast_service.call("Scan", table="a", more_tables=["b"])
    assert len(pages) > 1
    assert max(page.ByteSize() for page in pages) < 4 << 20
    assert_array_equal(np.concatenate([array(page.ids) for page in pages]), np.arange(3000))
    assert_array_equal(np.concatenate([array(page.rows) for page in pages]), values)
    assert (last.table, list(last.rows.floats)) == ("b", [7])
