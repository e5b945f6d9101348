"""Four trainers under DistributedDataParallel. Each function `on_*` runs on every rank."""

import math
import os
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn, tensor
from torch.nn.parallel import DistributedDataParallel
from training import (
    OPTIMIZERS,
    PROCESSES,
    assert_same_weights,
    batch,
    everything,
    local,
    loss_of,
    remote,
    schedule,
)

import embedserve
from embedserve.torch import Embedding, Optimizer, clip_grad_norm_, load_checkpoint, save_checkpoint

WORLD = 4


def serve(rank, folder, address, work, arguments):
    distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(minutes=2), world_size=WORLD, rank=rank
    )
    work(embedserve.connect(address), rank, *arguments)


@pytest.fixture
def run(client, tmp_path):
    def run(work, *arguments, exit_codes=(0,) * WORLD):
        common = tmp_path, client.address, work, arguments
        ranks = [
            PROCESSES.Process(target=serve, args=(rank, *common), daemon=True)
            for rank in range(WORLD)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(300)
        assert tuple(rank.exitcode for rank in ranks) == exit_codes

    return run


def on_shares_of_each_batch(client, rank, kind, steps, clip):
    model, optimizer = remote(kind, client, seed=rank)  # Rank 0's weights must win.
    parallel, scheduler = DistributedDataParallel(model), schedule(optimizer)
    for step in range(steps):
        loss_of(parallel, batch(step).chunk(WORLD)[rank]).backward()
        if clip:
            clip_grad_norm_(parallel, clip)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    if rank != WORLD - 1:
        return
    reference, *optimizers = local(kind, sparse=not clip)
    scheduler = schedule(optimizers[0])
    for step in range(steps):
        loss_of(reference, batch(step)).backward()
        if clip:
            nn.utils.clip_grad_norm_(reference.parameters(), clip)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()
    assert_same_weights(model, reference)


@pytest.mark.parametrize(
    ("kind", "steps", "clip"), [*((kind, 200, None) for kind in OPTIMIZERS), ("sgd", 20, 0.2)]
)
def test_four_ranks_match_one_process_with_four_times_the_batch(run, kind, steps, clip):
    run(on_shares_of_each_batch, kind, steps, clip)


def on_an_infinity(client, rank):
    model, optimizer = remote("adam", client)
    parallel, scaler = DistributedDataParallel(model), torch.amp.GradScaler("cpu", init_scale=64)
    before = everything(model)

    def backward(scale, overflow):
        loss = loss_of(parallel, batch(rank))
        if overflow and rank == 2:  # In a table alone, so that no dense gradient shows it.
            loss = loss + model.user(tensor([[1]])).sum() * math.inf
        scale(loss).backward()

    backward(lambda loss: loss, overflow=True)
    expected = (
        (embedserve.InvalidArgument, "gradients") if rank == 2 else (embedserve.Aborted, "rank 2")
    )
    with pytest.raises(expected[0], match=expected[1]):
        optimizer.step()
    for discard in False, True:
        parallel.zero_grad()
        backward(lambda loss: loss, overflow=True)
        assert not clip_grad_norm_(model, 1).isfinite()
        if discard:
            parallel.zero_grad()
        else:
            with pytest.raises(embedserve.InvalidArgument, match="not finite"):
                optimizer.step()
    for overflow, clip, scale in (True, False, 32), (True, True, 16), (False, True, 16):
        optimizer.zero_grad()
        backward(scaler.scale, overflow)
        if clip:
            scaler.unscale_(optimizer)
            clip_grad_norm_(model, 1)
        scaler.step(optimizer)
        scaler.update()
        assert (scaler.get_scale(), optimizer.skipped) == (scale, overflow)
        assert (everything(model) == before) == overflow


def test_an_infinity_on_one_rank_changes_nothing_anywhere(run):
    run(on_an_infinity)


def on_uneven_work(client, rank):
    model = Embedding(client.table("t"))
    optimizer = Optimizer(model)
    if rank != 0:  # A rank with no ids still counts.
        (model(tensor([0, 1])) * tensor([[4], [rank - 2]])).sum().backward()
    optimizer.step()
    assert model.table.lookup([0, 1]).tolist() == [[-2, -1], [3, 4]]

    optimizer.param_groups[0]["lr"] = "fast" if rank == 1 else 1
    with pytest.raises(ValueError if rank == 1 else embedserve.Aborted, match="fast"):
        optimizer.step()

    alone = Optimizer(model, synchronous=False)
    for _ in range(rank):
        model(tensor([2])).sum().backward()
        alone.step()


def test_idle_failing_and_asynchronous_ranks(run, table):
    run(on_uneven_work)
    assert (table.lookup(2).tolist(), table.info()["step"]) == ([-1, 0], 7)


def on_a_death(client, rank):
    model = Embedding(client.table("t"))
    optimizer = Optimizer(model, rank_timeout=3)
    model(tensor([rank])).sum().backward()
    distributed.barrier()
    if rank == 2:
        os.kill(os.getpid(), 9)
    with pytest.raises(embedserve.Aborted, match=r"ranks? [0-9, ]*2[0-9, ]* of 4"):
        optimizer.step()


def test_a_killed_rank_gives_the_others_an_error(run, table):
    run(on_a_death, exit_codes=(0, 0, -9, 0))
    assert (table.export().sum(), table.info()["step"]) == (36, 0)


def on_a_checkpoint(client, rank, path):
    model, optimizer = remote("adam", client)
    parallel = DistributedDataParallel(model)
    torch.manual_seed(rank)

    def train():
        for _ in range(3):
            loss_of(parallel, torch.randint(40, (4, 7))).backward()
            optimizer.step()
            optimizer.zero_grad()
        return everything(model)

    with pytest.raises(embedserve.NotFound):
        load_checkpoint(path, parallel)
    train()
    save_checkpoint(path, parallel, optimizer=optimizer)
    expected = train()
    load_checkpoint(path, parallel, optimizer=optimizer)
    assert train() == expected


def test_all_ranks_resume_from_a_checkpoint(run, tmp_path):
    run(on_a_checkpoint, tmp_path / "checkpoint.pt")
