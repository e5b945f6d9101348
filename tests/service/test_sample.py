import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import array, floats, ints, refused


def weighted(service, weights, name="t", **options):
    service.create(name, rows=len(weights), dim=1, **options)
    service.weigh(name, np.arange(len(weights)), np.float32(weights))


@pytest.fixture(params=["table", "request"])
def source(request):
    """Gives the fields that draw from some weights, held by a table or sent in the request."""

    def source(service, weights):
        if request.param == "request":
            return {"weights": floats(np.float32(weights))}
        weighted(service, weights)
        return {"table": "t"}

    return source


def assert_shares(ids, shares):
    """Within five standard deviations, and so exactly for shares of 0 and 1."""
    shares = np.array(shares)
    seen = np.bincount(ids.ravel(), minlength=len(shares)) / len(ids)
    assert (abs(seen - shares) <= 5 * np.sqrt(shares * (1 - shares) / len(ids))).all(), seen


@pytest.mark.parametrize(
    "weights",
    [[0.1, 0.8, 0.1], [0, 1], [0.5, 0, 0.5, 0], [3e38, 3e38], [1e-45, 3e-45], [1, 1e3, 9]],
)
def test_draws_follow_the_weights(service, source, weights):
    ids, log_probs = service.sample(5000, seed=1, **source(service, weights))
    shares = np.float32(weights).astype(float) / np.float32(weights).sum(dtype=float)
    assert_shares(ids, shares)
    assert_allclose(log_probs, np.log(shares[ids]), rtol=1e-6)


def test_distinct_draws_stop_at_the_positive_weights(service, source):
    fields = source(service, [0, 5, 2, 0]) | {"distinct": True}
    assert sorted(service.sample(2, **fields)[0]) == [1, 2]
    with refused("count is 3", "only 2"):
        service.sample(3, **fields)


@pytest.mark.parametrize("weights", [[0.6, 0.4, 1e-17], 0.5 ** np.arange(140)])
def test_distinct_draws_reach_the_tiniest_weights(service, source, weights):
    fields = source(service, weights)
    before = service.sample(50, seed=3, **fields)
    ids, log_probs = service.sample(len(weights), distinct=True, **fields)
    assert sorted(ids) == list(range(len(weights)))
    assert_allclose(log_probs, np.log(np.array(weights) / sum(weights))[ids], rtol=1e-6)
    assert_array_equal(service.sample(50, seed=3, **fields), before)


def test_inclusion_frequencies_without_replacement(fast_service):
    trials = 20_000
    weights = floats(np.tile(np.float32([1, 2, 7]), (trials, 1)))
    assert_shares(
        fast_service.sample(2, weights=weights, distinct=True)[0], [0.3583, 0.6889, 0.9528]
    )
    # The heavy weight makes every later draw take the masked path.
    weighted(fast_service, [1, 2, 7, 1e9])
    requests = [{"table": "t", "count": 3, "distinct": True, "seed": s} for s in range(trials)]
    replies = fast_service.call("BatchSample", requests=requests).responses
    assert_shares(np.array([reply.ids.ints for reply in replies]), [0.3583, 0.6889, 0.9528, 1])


@pytest.mark.alone("it is about one large tree")
def test_only_the_last_of_many_weights(fast_service, source):
    weights = np.zeros(2**24 + 2, np.float32)
    weights[-1] = 1
    assert set(fast_service.sample(9, **source(fast_service, weights))[0]) == {2**24 + 1}


@pytest.mark.alone("it is about one large tree")
def test_sums_do_not_stall_at_two_to_the_24(fast_service, source):
    fields = source(fast_service, np.repeat(np.float32([2, 1]), 2**23))
    assert_shares(fast_service.sample(100_000, seed=1, **fields)[0] >> 23, [2 / 3, 1 / 3])


@pytest.mark.parametrize("weights", [[1, np.nan], [1, np.inf], [1, -1], [0, 0]])
def test_bad_weights_are_refused(plain, source, weights):
    with refused("weight"):
        plain.sample(1, **source(plain, weights))


def test_a_table_is_uniform_without_its_padding_until_it_has_weights(service):
    service.create(rows=5, dim=1, padding_idx=1)
    ids, log_probs = service.sample(4000, table="t", seed=1)
    assert_shares(ids, [0.25, 0, 0.25, 0.25, 0.25])
    assert_allclose(log_probs, np.log(0.25), rtol=1e-6)
    service.weigh("t", [4, 2, 4], [9, 1, 3])
    assert_shares(service.sample(4000, table="t", seed=1)[0], [0, 0, 0.25, 0, 0.75])
    service.weigh("t", [4, 0], [0, 1])
    assert_shares(service.sample(4000, table="t", seed=1)[0], [0.5, 0, 0.5, 0, 0])


def test_a_uniform_table_gives_up_every_id(service):
    service.create(rows=1001, dim=1, padding_idx=7)
    ids, _ = service.sample(998, table="t", distinct=True, exclude=ints([0, 1000, 0]))
    assert sorted(ids) == [i for i in range(1, 1000) if i != 7]
    ids, _ = service.sample(2000, table="t", exclude=ints(set(range(1001)) - {3, 900}), seed=1)
    assert_shares(ids // 900, [0.5, 0.5])
    assert set(ids) == {3, 900}
    with refused("only 1000"):
        service.sample(1001, table="t", distinct=True)
    with refused("nothing can be drawn"):
        service.sample(1, table="t", exclude=ints(range(1001)))


@pytest.mark.parametrize("heavy", [1, 1e30])
def test_exclusions_leave_the_other_odds_and_the_log_probs_alone(service, heavy):
    weighted(service, [1, heavy, 3])
    ids, log_probs = service.sample(4000, table="t", exclude=ints([1]), seed=1)
    assert_shares(ids, [0.25, 0, 0.75])
    assert_allclose(log_probs, np.log((ids + 1) / (4 + heavy)), rtol=1e-6)


def test_rows_and_log_probs_of_given_ids(service):
    weighted(service, [1, 0, 3])
    reply = service.call("Sample", table="t", count=5, include_rows=True, given_ids=ints([2, 1]))
    assert_array_equal(array(reply.rows), service.scan()[array(reply.ids)])
    assert_allclose(array(reply.given_log_probs), [np.log(0.75), -np.inf], rtol=1e-6)


def test_jagged_weights_give_positions_within_each_row(service):
    ids, _ = service.sample(200, weights=floats([1, 0, 0, 1, 1]), lengths=ints([2, 3]))
    assert [set(row) for row in ids] == [{0}, {1, 2}]


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.alone("a split table's draws depend on its shares")
def test_a_seed_gives_the_same_draws_everywhere(service, cpu, distinct):
    weights = np.random.default_rng(0).random(3000) ** 8
    weighted(cpu, weights, "a", partitions=5)
    weighted(service, weights, "b", partitions=5)
    want = cpu.sample(500, table="a", seed=0, distinct=distinct)
    request = {"table": "b", "count": 500, "seed": 0, "distinct": distinct}
    other = {"table": "b", "count": 9, "exclude": ints(range(2990))}
    replies = service.call("BatchSample", requests=[other, request, other]).responses
    assert_array_equal((array(replies[1].ids), array(replies[1].log_probs)), want)
    assert not np.array_equal(service.sample(500, table="b"), service.sample(500, table="b"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "either table or weights"),
        ({"table": "t", "weights": floats([1])}, "either table or weights"),
        ({"table": "t", "count": -1}, "count is -1"),
        ({"table": "t", "exclude": ints([2])}, "exclude[0] is 2"),
        ({"table": "t", "given_ids": ints([0, -1])}, "given_ids[1] is -1"),
        ({"weights": floats([1]), "include_rows": True}, "go with table"),
        ({"weights": floats([1]), "lengths": ints([1, 0])}, "row 1"),
        ({"weights": floats([1]), "lengths": ints([2])}, "lengths[0] is 2"),
    ],
)
def test_bad_requests_are_refused(plain, fields, cause):
    plain.create(rows=2, dim=1)
    with refused(cause):
        plain.call("Sample", **{"count": 1} | fields)


def test_too_many_draws_are_refused(plain):
    with refused("count", code="RESOURCE_EXHAUSTED"):
        plain.sample(2**62, weights=floats([1]))
