"""Steps that are staged in pieces, by one rank or several."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from servers import Server
from stock_client import Service, batch, feature, floats, refused

SGD = {"sgd": {}, "learning_rate": 1}
ADAGRAD = {"adagrad": {}, "learning_rate": 1}
ZEROS = {"rows": 2, "dim": 1, "initializer": {"constant": {}}}


@pytest.fixture
def step():
    return int(np.random.default_rng().integers(2**62))


def stage(service, step, ids, gradients, table="t", **piece):
    request = batch([feature(table)], ids)
    service.call(
        "Push", batch=request, gradients=floats(gradients), piece={"step_id": step} | piece
    )


def join(service, step, rank, world_size, method="CommitStep", vote=None, **fields):
    place = {"rank": rank, "world_size": world_size} | (vote or {})
    return service.start(method, **{"step_id": step, "pieces": 1, "rank": place} | fields)


def test_pieces_make_one_step_and_a_second_commit_adds_nothing(service, step):
    service.create(**ZEROS, optimizer=ADAGRAD)
    stage(service, step, [1], [4], index=1)
    stage(service, step, [1], [3], index=0)
    stage(service, step, [1], [3], index=0)  # A retry.
    assert service.info().step == 0
    with refused("learning_rate is -1"):
        service.call("CommitStep", step_id=step, pieces=2, learning_rate=-1)
    for _ in range(2):
        service.call(
            "CommitStep", step_id=step, pieces=2, learning_rate=2, write_id={"client": step}
        )
    assert (service.state()[1], service.scan()[1], service.info().step) == (49, -2, 1)


def test_a_step_id_that_is_used_again_never_loses_a_step(plain, step):
    plain.create(**ZEROS, optimizer=SGD)
    for sequence in range(2):
        stage(plain, step, [0], [1])
        plain.call(
            "CommitStep", step_id=step, pieces=1, write_id={"client": step, "sequence": sequence}
        )
    assert plain.scan()[0] == -2
    skipped = {
        "vote": {"overflowed": True},
        "pieces": 0,
        "write_id": {"client": step, "sequence": 2},
    }
    for _ in range(2):
        assert join(plain, step, 0, 1, **skipped).result().skipped
    with refused("belongs to another step"):
        join(plain, step, 0, 1, write_id={"client": step, "sequence": 3}).result()


def test_a_restore_ends_the_steps_that_wait(plain, step):
    plain.call("CreateSnapshot", name="s", overwrite=True)
    write_id = {"client": step, "epoch": plain.call("GetStatus").epoch}
    waiting = join(plain, step, 0, 2, pieces=0, write_id=write_id)
    plain.call("GetStatus")
    plain.call("RestoreSnapshot", name="s")
    with refused("restored", code="ABORTED"):
        waiting.result()
    with refused("restored", code="ABORTED"):
        join(plain, step + 1, 0, 2, pieces=0, write_id={"epoch": 0}).result()


def test_a_missing_piece_can_be_staged_after_all(plain, step):
    plain.create(**ZEROS, optimizer=SGD)
    stage(plain, step, [1], [3])
    with refused("piece 1", code="FAILED_PRECONDITION"):
        plain.call("CommitStep", step_id=step, pieces=2)
    assert plain.info().step == 0
    stage(plain, step, [1], [4], index=1)
    plain.call("CommitStep", step_id=step, pieces=2)
    assert plain.scan()[1] == -7


def test_a_step_does_not_land_on_a_new_table_of_the_same_name(plain, step):
    plain.create(**ZEROS, optimizer=SGD)
    stage(plain, step, [1], [3])
    plain.clear()
    plain.create(**ZEROS, optimizer=SGD)
    with refused('"t"', "replaced", code="ABORTED"):
        plain.call("CommitStep", step_id=step, pieces=1)
    assert (plain.scan().any(), plain.info().step) == (False, 0)


def test_opposite_gradients_cancel_and_a_rank_with_no_ids_counts(service, step):
    service.create(**ZEROS, optimizer=ADAGRAD)
    stage(service, step, [0, 1], [5, 3], rank=0)
    stage(service, step, [0], [-5], rank=1)
    calls = [
        join(service, step, 2, 3, pieces=0),
        join(service, step, 1, 3),
        join(service, step, 0, 3),
    ]
    assert not any(call.result().skipped for call in calls)
    assert (service.state().tolist(), service.info().step) == ([[0], [1]], 1)


def test_each_rank_is_summed_first_and_scaled_by_its_own_frequency(service, step):
    service.create("t", **ZEROS, optimizer=SGD)
    service.create("f", **ZEROS, optimizer=SGD, scale_grad_by_freq=True)
    # In one list the two 1s would each be lost beside 2^24.
    for rank, gradients in enumerate([[2**24], [1, 1]]):
        stage(service, step, [0] * len(gradients), gradients, rank=rank)
        stage(service, step, [0] * len(gradients), [6] * len(gradients), "f", rank=rank, index=1)
    fields = {"pieces": 2, "learning_rates": {"f": 2}, "scale": 0.25}
    for call in [join(service, step, rank, 2, **fields) for rank in (0, 1)]:
        call.result()
    assert (service.scan("t")[0], service.scan("f")[0]) == (-(2**24 + 2) / 8, -3)


@pytest.mark.parametrize(("norm_type", "norm"), [(None, 5), (1, 7), (np.inf, 4)])
def test_the_norm_is_that_of_the_merged_gradient(service, step, norm_type, norm):
    service.create(**ZEROS, optimizer=SGD)
    stage(service, step, [0, 1, 1], [10, -4, -4], rank=0)
    stage(service, step, [0], [-4], rank=1)
    for call in [join(service, step, r, 2, "MeasureStep", norm_type=norm_type) for r in (0, 1)]:
        assert call.result().norm == norm
    for call in [join(service, step, rank, 2, scale=0.1) for rank in (0, 1)]:
        call.result()
    assert_allclose(service.scan().ravel(), [-0.3, 0.4], rtol=1e-6)


def test_an_overflow_on_one_rank_skips_the_step_for_all(plain, step):
    plain.create(**ZEROS, optimizer=SGD)
    stage(plain, step, [0], [1])
    calls = [join(plain, step, 0, 2), join(plain, step, 1, 2, vote={"overflowed": True}, pieces=0)]
    assert all(call.result().skipped for call in calls)
    assert (plain.scan().any(), plain.info().step) == (False, 0)


def test_a_missing_rank_is_named_and_finds_the_step_over(plain, step):
    plain.create(**ZEROS, optimizer=SGD)
    stage(plain, step, [0], [1])
    patient = join(plain, step, 2, 3, pieces=0)
    for call in (lambda: join(plain, step, 0, 3, vote={"timeout_ms": 500}), lambda: patient):
        with refused("rank 1 of 3", code="ABORTED"):
            call().result()
    with refused("rank 1 of 3", code="ABORTED"):
        join(plain, step, 1, 3, pieces=0).result()
    assert (plain.scan().any(), plain.info().step) == (False, 0)


def test_a_rank_that_fails_ends_the_wait_of_the_others(plain, step):
    calls = [
        join(plain, step, 0, 3, "MeasureStep", pieces=0),
        join(plain, step, 2, 3, vote={"failure": "bad id"}, pieces=0),
    ]
    for call in calls:
        with refused("rank 2 failed", "bad id", code="ABORTED"):
            call.result()


@pytest.mark.parametrize(("rank", "world_size"), [(-1, 2), (2, 2), (0, 0), (0, 2**31 - 1)])
def test_an_impossible_rank_is_refused(plain, step, rank, world_size):
    with refused(f"rank is {rank}"):
        join(plain, step, rank, world_size).result()


def test_a_waiting_rank_does_not_hold_up_a_shutdown(tmp_path, step):
    with Server(tmp_path, "--grace=1h") as server:
        service = Service(server.address)
        service.call("GetStatus")
        waiting = join(service, step, 0, 2, pieces=0)
        service.call("GetStatus")
    with refused(code="UNAVAILABLE"):
        waiting.result()
