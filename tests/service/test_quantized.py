import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import message, packed, refused

LEVELS = {"DTYPE_INT8": 255, "DTYPE_INT4": 15}


@pytest.mark.parametrize("dtype", LEVELS)
@pytest.mark.parametrize("kind", [{"rows": 50}, {"max_rows": 60, "evict": True}])
def test_a_copy_serves_like_its_table_to_half_a_level(service, dtype, kind):
    service.create(dim=33, padding_idx=4, optimizer={"adagrad": {}}, **kind)
    rows = np.random.default_rng(0).normal(size=(50, 33)).astype(np.float32)
    service.upsert("t", range(50), rows)
    service.weigh("t", range(50), range(50))
    service.call("QuantizeTable", table="t", into="q", dtype=dtype)

    decoded = service.lookup("q", range(50))
    level = np.ptp(rows, axis=1, keepdims=True) / LEVELS[dtype]
    assert 0.4 < (abs(decoded - rows) / level).max() < 0.52
    ids, lengths = [1, 4, 9, 9, 30], [4, 0, 1]
    for mode, pool in [("sum", np.sum), ("mean", np.mean), ("max", np.max)]:
        expected = [pool(decoded[[1, 9, 9]], axis=0), np.zeros(33), decoded[30]]
        assert_allclose(service.lookup("q", ids, lengths, mode), expected, atol=1e-5)
    assert_array_equal(service.sample(9, table="q", seed=1), service.sample(9, table="t", seed=1))
    with refused("quantised", code="FAILED_PRECONDITION"):
        service.push("q", [1], np.ones(33, np.float32))


@pytest.mark.parametrize("dtype", LEVELS)
def test_an_import_an_upsert_a_copy_and_a_restore_give_the_same_bits(service, dtype):
    rows = np.random.default_rng(0).normal(size=(20, 7)).astype(np.float32)
    service.create(values=rows)
    service.call("QuantizeTable", table="t", into="copied", dtype=dtype)
    service.create("upserted", rows, dtype=dtype)
    table = {"name": "imported", "rows": 20, "dim": 7, "dtype": dtype}
    request = message("ImportTableRequest", table=table, rows=packed(rows), commit=True)
    service.method("ImportTable", "stream_unary")(iter([request]))
    expected = service.scan("copied")
    service.call("CreateSnapshot", name="q")
    service.call("RestoreSnapshot", name="q")
    service.call("DeleteSnapshot", name="q")
    for name in ("copied", "upserted", "imported"):
        assert_array_equal(service.scan(name), expected)


def test_only_a_quantised_table_is_replaced_and_only_on_request(plain):
    plain.create(values=[[1, 1]])
    plain.call("QuantizeTable", table="t", into="q")
    plain.upsert("t", [0], [2, 2])
    with refused("ask to replace", code="ALREADY_EXISTS"):
        plain.call("QuantizeTable", table="t", into="q")
    with refused("never replaced", code="ALREADY_EXISTS"):
        plain.call("QuantizeTable", table="t", into="t", replace=True)
    plain.create("other", dim=2)
    with refused("is 1 x 2, but the new one is hashed", code="ALREADY_EXISTS"):
        plain.call("QuantizeTable", table="other", into="q", replace=True)
    with refused("quantised already"):
        plain.call("QuantizeTable", table="q", into="r")
    with refused("must be int8 or int4"):
        plain.call("QuantizeTable", table="t", into="r", dtype="DTYPE_FLOAT16")
    with refused("can have no optimizer"):
        plain.create("r", rows=1, dim=1, dtype="DTYPE_INT8", optimizer={"sgd": {}})
    assert plain.scan("q").tolist() == [[1, 1]]
    plain.call("QuantizeTable", table="t", into="q", replace=True)
    assert plain.scan("q").tolist() == [[2, 2]]
