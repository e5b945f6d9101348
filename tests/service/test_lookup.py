import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import array, batch, feature, ints, packed, refused

T = [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_a_split_table_has_rows_on_several_shards(connect):
    shards = connect("three_cpus").create(values=T).shards
    assert sorted(shard.rows for shard in shards) == [1, 1, 2]
    assert len({shard.index for shard in shards}) == 3


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("lengths", [[0], [0, 0]])
def test_empty_bags_are_zeros(service, mode, lengths):
    service.create(values=T)
    assert service.lookup("t", [], lengths, mode).tolist() == [[0, 0]] * len(lengths)


@pytest.mark.parametrize("mode", [None, "sum"])
def test_no_bags_give_an_empty_result(service, mode):
    service.create(values=T)
    assert service.lookup("t", [], [], mode).shape == (0, 2)
    assert service.lookup("t", [1], [1], mode, select=[]).shape == (0, 2)


def test_the_padding_row_starts_at_zero_and_is_returned_as_stored(service):
    service.create(rows=4, dim=2, padding_idx=-4)
    assert service.lookup("t", [0]).tolist() == [[0, 0]]
    service.upsert("t", range(4), T)
    assert service.lookup("t", [1, 2, 0]).tolist() == [[3, 4], [5, 6], [1, 2]]


def test_zero_padding_hides_the_stored_row(service):
    service.create(values=T, padding_idx=0, zero_padding=True)
    assert service.lookup("t", [1, 2, 0]).tolist() == [[3, 4], [5, 6], [0, 0]]
    assert service.scan().tolist() == T


@pytest.mark.parametrize(("mode", "want"), [("sum", [8, 10]), ("mean", [4, 5]), ("max", [5, 6])])
def test_bags_leave_padding_out(service, mode, want):
    service.create(values=T, padding_idx=0)
    assert service.lookup("t", [0, 1, 2, 0, 0], [3, 2], mode).tolist() == [want, [0, 0]]


def test_mean_between_empty_bags(service):
    service.create(values=T)
    got = service.lookup("t", [0, 1, 2], [1, 0, 2, 0], "mean")
    assert got.tolist() == [[1, 2], [0, 0], [4, 5], [0, 0]]


def test_max_of_negative_rows_is_negative(service):
    service.create(values=[[-1, -9], [-5, -2], [-7, -7]])
    assert service.lookup("t", [0, 1, 2], [3], "max").tolist() == [[-1, -2]]


def test_the_same_ids_follow_new_lengths(service):
    service.create(values=T)
    assert service.lookup("t", [1, 2], [2, 0], "sum").tolist() == [[8, 10], [0, 0]]
    assert service.lookup("t", [1, 2], [0, 2], "sum").tolist() == [[0, 0], [8, 10]]


def test_mean_of_a_bag_split_unevenly_over_shards(service):
    service.create(values=[[2.0]] * 4)
    assert service.lookup("t", [0, 3, 1], [3], "mean").tolist() == [[2.0]]


def test_weighted_sum(service):
    service.create(values=T)
    assert service.lookup("t", [1, 2], [2], "sum", weights=[0.5, 2]).tolist() == [[11.5, 14]]


def test_features_of_different_modes_and_dims_are_each_as_if_alone(service):
    service.create("a", T)
    service.create("b", [[1], [10], [100]], dtype="DTYPE_FLOAT16")
    features = [feature("a", "mean"), feature("b", "sum", bags=2), feature("a")]
    reply = service.call("Lookup", batch=batch(features, [0, 1, 0, 1, 2, 3, 0], [2, 1, 2, 2]))
    assert array(reply.values).tolist() == [2, 3, 1, 110, 7, 8, 1, 2]
    assert array(reply.lengths).tolist() == [1, 1, 1, 2]


def test_select_reorders_unpooled_bags(service):
    service.create(values=[[0, 1], [4, 5], [8, 9]])
    reply = service.call("Lookup", batch=batch([feature("t")], [0, 1, 2], [1, 2], select=[1, 0]))
    assert array(reply.values).tolist() == [[4, 5], [8, 9], [0, 1]]
    assert array(reply.lengths).tolist() == [2, 1]


def test_select_repeats_bags_across_features(service):
    service.create(values=T)
    features = [feature("t", "mean", bags=1), feature("t", "max")]
    request = batch(features, [0, 1, 2, 3, 0], [2, 1, 2], select=[0, 2, 0, 1, 0])
    got = array(service.call("Lookup", batch=request).values)
    assert got.tolist() == [[2, 3], [7, 8], [2, 3], [5, 6], [2, 3]]


def test_max_norm_holds_from_the_write_on(service):
    service.create(values=[[1, 2], [0.3, 0.4]], max_norm=1)
    first = service.lookup("t", [0, 1])
    assert_allclose(first, [[0.4472136, 0.8944272], [0.3, 0.4]], rtol=1e-6)
    assert_array_equal(service.lookup("t", [0, 1]), first)
    service.create("drawn", rows=50, dim=30, max_norm=2)
    assert_allclose(np.linalg.norm(service.scan("drawn"), axis=1), 2, rtol=1e-6)


def test_a_reply_is_packed_when_the_request_is_or_asks(service):
    service.create(values=T)
    readable = batch([feature("t")], [1])
    assert service.call("Lookup", batch=readable).values.floats == [3, 4]
    for fields, dtype in [
        ({"batch": batch([feature("t")], np.int32([1]))}, np.float32),
        ({"batch": readable, "packed": True}, np.float32),
        ({"batch": readable, "dtype": "DTYPE_FLOAT16"}, np.float16),
    ]:
        assert service.call("Lookup", **fields).values.data == np.array([3, 4], dtype).tobytes()


def test_a_lookup_keeps_the_sign_of_zero(service):
    service.create(values=[[-0.0, 0.0]] * 2)
    assert np.signbit(service.lookup("t", [1])).tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ids": ints([0, 4])}, 'table "t": ids[1] is 4'),
        ({"ids": ints([-3])}, "ids[0] is -3"),
        ({"ids": ints([2**32])}, "ids[0] is 4294967296"),
        ({"ids": ints([-(2**63)])}, "ids[0] is -9223372036854775808"),
        ({"ids": packed(np.int32([1, -(2**31)]))}, "ids[1] is -2147483648"),
        ({"ids": {"floats": [1]}}, "ids must be integers"),
        ({"ids": {"ints": [1], "floats": [1]}}, "more than one of"),
        ({"ids": {"data": b"1234"}}, "no known dtype"),
        ({"ids": {"dtype": "DTYPE_INT64", "data": b"1234"}}, "4 bytes"),
        ({"ids": {"ints": [1], "shape": [2**62, 4]}}, "shape"),
        ({"lengths": ints([3, -1])}, "lengths[0] is 3"),
        ({"lengths": ints([-1, 3])}, "lengths[0] is -1"),
        ({"lengths": ints([2**63 - 1, 2**63 - 1, 4])}, "lengths[0]"),
        ({"lengths": ints([1])}, "lengths add up to 1, but there are 2 ids"),
        ({"lengths": ints([])}, "lengths add up to 0"),
        ({"weights": {"floats": [1]}}, "1 weights for 2 ids"),
        ({"weights": {"floats": [1, np.nan]}}, "weights[1] is nan"),
        ({"weights": {"floats": [1, 1]}, "features": [feature("t", "mean")]}, "POOLING_SUM"),
        ({"select": ints([2])}, "select[0] is 2"),
        ({"select": ints([0, -1])}, "select[1] is -1"),
        ({"select": ints([0]), "ids": ints([0, 9])}, "ids[1] is 9"),
        ({"features": []}, "features is empty"),
        ({"features": [{"table": "t", "pooling": 9}]}, "pooling is 9"),
        ({"features": [feature("t")] * 3}, "do not split equally"),
        ({"features": [feature("t", bags=1)]}, "the features have 1 bags"),
        ({"features": [feature("t", bags=-1), feature("t")]}, "features[0].bags is -1"),
    ],
)
def test_bad_batches_are_refused(plain, fields, cause):
    plain.create(values=T)
    with refused(cause):
        plain.call("Lookup", batch=batch([feature("t", "sum")], [0, 1]) | fields)
    assert plain.lookup("t", [3]).tolist() == [[7, 8]]


def test_a_small_request_for_a_huge_reply_is_refused(plain):
    plain.create(rows=1, dim=8192)
    with refused("reply bytes", code="RESOURCE_EXHAUSTED"):
        plain.lookup("t", [0] * 40_000)
    with refused("selected values", code="RESOURCE_EXHAUSTED"):
        plain.lookup("t", [0] * 10_000, [10_000], select=[0] * 10_000)


def test_large_replies_and_pushes_work_on_default_settings(fast_service):
    fast_service.create(rows=8192, dim=128, optimizer={"sgd": {}, "learning_rate": 1})
    rows = fast_service.scan()
    ids = np.arange(215_000) % 8192
    assert_array_equal(fast_service.lookup("t", ids), rows[ids])  # 110 MB
    fast_service.push("t", ids[:8192], rows)
    assert not fast_service.scan().any()


def test_the_last_row_past_two_to_the_31_values(cpu):
    last = 16_777_216
    cpu.create(rows=last + 1, dim=128, dtype="DTYPE_FLOAT16", initializer={"constant": {}})
    row = np.arange(128, dtype=np.float32)
    cpu.upsert("t", [last], row)
    assert_array_equal(cpu.lookup("t", [0, last, last - 1]), [0 * row, row, 0 * row])
    assert_array_equal(cpu.lookup("t", [last, 0], [2], "sum"), [row])
    cpu.clear()
