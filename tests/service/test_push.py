import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import batch, feature, floats, refused

SGD = {"sgd": {}, "learning_rate": 1}
ADAGRAD = {"adagrad": {}, "learning_rate": 1}


def zeros(rows, dim=1):
    return {"rows": rows, "dim": dim, "initializer": {"constant": {}}}


@pytest.mark.parametrize("padded", [0, 31, 32, 33, 767, 768, 769, 1024, 1025, 33_000])
def test_padding_never_learns_and_no_id_is_dropped(service, padded):
    service.create(**zeros(2), padding_idx=0, optimizer=ADAGRAD)
    service.push("t", [0] * padded + [1] * 3, [1] * (padded + 3))
    assert service.scan().tolist() == [[0], [-1]]
    assert service.state().tolist() == [[0], [9]]


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_an_empty_bag_has_no_gradient(service, mode):
    service.create(values=[[1], [2]], optimizer=SGD | {"weight_decay": 0.5})
    service.push("t", [], [5, 5], [0, 0], mode)
    assert service.scan().tolist() == [[1], [2]]
    assert service.info().step == 1


def test_duplicates_are_merged_before_the_step_even_across_features(service):
    service.create(**zeros(8), optimizer=ADAGRAD)
    request = batch([feature("t"), feature("t", "sum")], [7, 7])
    service.call("Push", batch=request, gradients=floats([3, 4]))
    assert (service.state()[7], service.scan()[7], service.info().step) == (49, -1, 1)


def test_only_padding_moves_nothing_with_adam(service):
    service.create(values=[[1], [2]], padding_idx=0, optimizer={"adam": {}})
    service.push("t", [1], [1])
    before = service.scan(), service.state()
    service.push("t", [0, 0], [1, 1])
    assert_array_equal(service.scan(), before[0])
    assert_array_equal(service.state(), before[1])


def test_scale_grad_by_freq(service):
    service.create(**zeros(4), scale_grad_by_freq=True, optimizer=SGD)
    service.push("t", [2, 2, 2, 3], [1], [4], "sum")
    assert service.scan().ravel().tolist() == [0, 0, -1, -1]


def test_a_mean_shares_its_gradient_among_the_ids_that_are_not_padding(service):
    service.create(**zeros(4), padding_idx=0, optimizer=SGD)
    service.push("t", [0, 1, 2], [1], [3], "mean")
    assert service.scan().ravel().tolist() == [0, -0.5, -0.5, 0]


def test_sums_are_not_kept_in_half_precision(service):
    service.create(values=[[2048]], dtype="DTYPE_FLOAT16", optimizer=SGD)
    service.push("t", [0] * 32, [2048] + [1] * 31)
    assert service.scan().tolist() == [[-31]]


@pytest.mark.parametrize(("dtype", "error"), [("DTYPE_FLOAT16", 0.03), ("DTYPE_BFLOAT16", 0.09)])
def test_small_steps_add_up_by_stochastic_rounding(fast_service, dtype, error):
    fast_service.create(values=[[1.0] * 16], dtype=dtype, optimizer=SGD)
    for _ in range(1000):
        fast_service.push("t", [0], [1e-4] * 16)
    assert_allclose(fast_service.scan(), 0.9, atol=error)


def test_a_learning_rate_of_zero_means_zero(service):
    service.create("a", [[1]], optimizer={"sgd": {}, "learning_rate": 0})
    service.create("b", [[1]], optimizer=SGD)
    service.push("a", [0], [1])
    service.push("b", [0], [1], lr=0)
    assert service.scan("a") == service.scan("b") == 1
    service.push("a", [0], [0.5], lr=1)
    assert service.scan("a") == 0.5


def test_max_norm_holds_after_a_push(service):
    service.create(**zeros(1, 2), max_norm=1, optimizer=SGD)
    service.push("t", [0], [-3, -4])
    assert_allclose(service.scan(), [[0.6, 0.8]], rtol=1e-6)


def test_overflow_saturates_and_is_counted(service):
    service.create(values=[[60000, 1]], dtype="DTYPE_FLOAT16", optimizer=SGD)
    assert service.push("t", [0], [-1e6, 0]).saturated == 1
    assert service.scan().tolist() == [[65504, 1]]
    assert service.upsert("t", [0], [-1e6, 1e6]).saturated == 2
    assert service.scan().tolist() == [[-65504, 65504]]
    assert service.info().saturated == 3


@pytest.mark.parametrize("kind", ["sgd", "adagrad", "rowwise_adagrad", "adam"])
def test_huge_gradients_leave_everything_finite(service, kind):
    service.create(**zeros(1, 2), optimizer={kind: {}, "learning_rate": 10})
    for sign in (1, -1):
        assert service.push("t", [0, 0], [sign * 3e38] * 4).saturated > 0
    assert np.isfinite(service.scan()).all()
    assert kind == "sgd" or np.isfinite(service.state()).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_value_that_is_not_finite_refuses_the_whole_write(plain, bad, dtype):
    plain.create(values=[[1], [2]], padding_idx=1, optimizer=SGD)
    with refused('table "t": gradients[1]'):
        plain.push("t", [0, 1], np.array([1, bad], dtype))
    with refused('table "t": rows[1]'):
        plain.upsert("t", [0, 1], np.array([5, bad], dtype))
    assert (plain.scan().tolist(), plain.info().step) == ([[1], [2]], 0)


def test_bad_pushes_are_refused(plain):
    plain.create(**zeros(4, 2), optimizer=SGD)
    plain.create("frozen", **zeros(4, 2))
    with refused("3 values, but 4 are needed"):
        plain.push("t", [0, 1], [1, 1, 1])
    with refused("shape [2, 3]"):
        plain.push("t", [0, 1, 2], np.ones((2, 3), np.float32))
    with refused("POOLING_MAX"):
        plain.push("t", [0], [1, 1], [1], "max")
    with refused("learning_rate is -1"):
        plain.push("t", [0], [1, 1], lr=-1)
    with refused('"frozen"', code="FAILED_PRECONDITION"):
        request = batch([feature("t"), feature("frozen")], [0, 0])
        plain.call("Push", batch=request, gradients=floats([1] * 4))
    assert not plain.scan().any()
    assert plain.info().step == 0
