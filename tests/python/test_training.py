"""One trainer: the optimizer, clipping, loss scaling and checkpoints."""

import math
import os
import shutil

import numpy as np
import pytest
import torch
from servers import Server
from torch import nn, tensor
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
from embedserve.torch import (
    Embedding,
    Optimizer,
    clip_grad_norm_,
    load_checkpoint,
    save_checkpoint,
    to_local,
    to_remote,
)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_200_steps_match_local_training(client, kind):
    reference, *theirs = local(kind)
    model, ours = remote(kind, client)
    for each, optimizers in (reference, theirs), (model, [ours]):
        scheduler = schedule(optimizers[0])
        for step in range(200):
            for ids in batch(step).chunk(2):
                loss_of(each, ids).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            scheduler.step()
    assert model.item.table.info()["step"] == 200
    assert_same_weights(model, reference)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_default_settings_match_given_the_same_gradients(client, kind):
    ours, theirs, _ = OPTIMIZERS[kind]
    torch.manual_seed(0)
    reference = nn.Embedding(30, 8, sparse=True)
    model = Embedding.from_pretrained(reference.weight, client, "t", optimizer=ours())
    pairs = (reference, theirs(reference.parameters())), (model, Optimizer(model))
    for _ in range(200):
        ids, upstream = torch.randperm(30)[:9], torch.randn(9, 8) * 10 ** -torch.rand(9, 1).mul(9)
        for module, optimizer in pairs:
            optimizer.zero_grad()
            module(ids).backward(upstream)
            optimizer.step()
    torch.testing.assert_close(to_local(model).weight, reference.weight, rtol=0, atol=1e-5)


def test_backward_collects_and_zero_grad_discards(table):
    model = Embedding(table)
    optimizer = Optimizer(model, lr=0.5)
    model(tensor([0])).sum().backward()
    optimizer.zero_grad()
    out = model(tensor([1]))
    out.sum().backward(retain_graph=True)
    (3 * out).sum().backward()
    assert table.lookup([0, 1]).tolist() == [[1, 2], [3, 4]]
    optimizer.step()
    assert table.lookup([0, 1]).tolist() == [[1, 2], [1, 2]]
    assert optimizer.step(lambda: model(tensor([0])).sum().backward() or 7) == 7
    assert table.lookup([0, 1]).tolist() == [[0.5, 1.5], [1, 2]]
    assert not model.requires_grad_(False)(tensor([0])).requires_grad


def discard_a_batch(model, clip):
    loss_of(model, batch(0)).backward()
    model.zero_grad()
    loss_of(model, batch(1)).backward()


def discard_a_batch_whose_norm_is_not_finite(model, clip):
    (loss_of(model, batch(0)) * math.inf).backward()
    assert not clip().isfinite()
    nn.Sequential(model).zero_grad(set_to_none=False)
    loss_of(model, batch(1)).backward()


def discard_a_part_after_clipping(model, clip):
    loss_of(model, batch(0)).backward()
    clip()
    nn.ModuleList([model.item, model.history]).zero_grad()


def freeze_for_one_loss(model, clip):
    model.requires_grad_(False).dense.requires_grad_()
    loss_of(model, batch(0)).backward()
    loss_of(model.requires_grad_(), batch(1)).backward()


def freeze_between_forward_and_backward(model, clip):
    loss_of(model, batch(0)).backward()
    loss = model.user(batch(1)).sum()
    model.user.requires_grad_(False)
    loss.backward()


@pytest.mark.parametrize(
    "loop",
    [
        discard_a_batch,
        discard_a_batch_whose_norm_is_not_finite,
        discard_a_part_after_clipping,
        freeze_for_one_loss,
        freeze_between_forward_and_backward,
    ],
)
def test_a_parent_zeroes_and_freezes_its_tables(client, loop):
    reference, *theirs = local("sgd", sparse=False)
    model, ours = remote("sgd", client)
    loop(reference, lambda: nn.utils.clip_grad_norm_(reference.parameters(), 0.5))
    loop(model, lambda: clip_grad_norm_(model, 0.5))
    for optimizer in *theirs, ours:
        optimizer.step()
    assert_same_weights(model, reference, 1e-6)


def test_the_dense_optimizer_zeroes_only_its_own_gradients(table):
    model = nn.Sequential(Embedding(table), nn.Linear(2, 1))
    model[0](tensor([0])).sum().backward()
    torch.optim.SGD(model.parameters()).zero_grad()
    Optimizer(model).step()
    assert table.lookup(0).tolist() == [0, 1]


def test_unfreezing_a_table_without_an_optimizer_is_pointed_out(client):
    model = nn.Sequential(nn.Embedding(2, 2)).requires_grad_(False)
    to_remote(model, client, embedserve.SGD(1))
    with pytest.warns(UserWarning, match="stay frozen"):
        model.requires_grad_()


@pytest.mark.filterwarnings("error")
def test_a_state_dict_without_its_tables_is_pointed_out(client, table, tmp_path):
    model = nn.Sequential(Embedding(table))
    save_checkpoint(tmp_path / "a.pt", model)
    Embedding.from_pretrained(torch.ones(2, 2), client, "frozen").state_dict()
    with pytest.warns(UserWarning, match="save_checkpoint"):
        model.state_dict()


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.weight.register_hook(torch.zeros_like),
        lambda module: module.weight.register_post_accumulate_grad_hook(print),
        lambda module: setattr(module, "forward", torch.zeros_like),
    ],
)
def test_conversion_drops_no_gradient_mask_or_patched_forward(client, change):
    change(module := nn.Embedding(2, 2))
    with pytest.raises(embedserve.InvalidArgument, match="would be lost"):
        to_remote(module, client, embedserve.SGD(1))


def test_a_group_setting_that_would_be_ignored_is_refused(table):
    optimizer = Optimizer(Embedding(table))
    optimizer.param_groups[0]["weight_decay"] = 0.1
    with pytest.raises(embedserve.InvalidArgument, match="weight_decay"):
        optimizer.step()


def test_each_table_has_its_own_learning_rate(client):
    model = nn.ModuleList(nn.Embedding(1, 1, _weight=torch.zeros(1, 1)) for _ in range(3))
    optimizer = Optimizer(to_remote(model, client, embedserve.SGD(1)), lr={"1": 0, "2": 3})
    sum(module(tensor([0])) for module in model).sum().backward()
    optimizer.step()
    assert [table.export().item() for table in client.tables()] == [-1, 0, -3]


@pytest.mark.parametrize("norm_type", [2, 1, math.inf])
def test_clipping_matches_pytorch(client, norm_type):
    reference, *theirs = local("sgd", sparse=False)
    model, ours = remote("sgd", client)
    for step in range(12):
        # Some steps clip twice, and some get more gradients after their last clipping.
        for part, ids in enumerate(batch(step).chunk(1 + step % 3)):
            loss_of(reference, ids).backward()
            loss_of(model, ids).backward()
            if part < 2:
                limit = 0.2 if step < 9 else 1e3
                expected = nn.utils.clip_grad_norm_(reference.parameters(), limit, norm_type)
                actual = clip_grad_norm_(model if step % 2 else ours, limit, norm_type)
                torch.testing.assert_close(actual, expected)
        for optimizer in *theirs, ours:
            if step != 4:
                optimizer.step()
            optimizer.zero_grad()
    assert_same_weights(model, reference, 1e-6)


@pytest.mark.parametrize("clip", [False, True])
def test_a_grad_scaler_unscales_and_skips_both_parts(client, clip):
    reference, *theirs = local("sgd", sparse=False)
    model, ours = remote("sgd", client)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    overflows = {2: lambda: model.user(tensor([[1]])), 4: lambda: model.dense[0].bias}
    for step in range(8):
        loss = loss_of(model, batch(step))
        if step in overflows:
            loss = loss + overflows[step]().sum() * math.inf
        scaler.scale(loss).backward()
        if clip:
            scaler.unscale_(ours)
            assert clip_grad_norm_(model, 0.2).isfinite() == (step not in overflows)
        scaler.step(ours)
        scaler.update()
        ours.zero_grad()
        assert ours.skipped == (step in overflows)
        if step not in overflows:
            loss_of(reference, batch(step)).backward()
            nn.utils.clip_grad_norm_(reference.parameters(), 0.2 if clip else math.inf)
            for optimizer in theirs:
                optimizer.step()
                optimizer.zero_grad()
    assert scaler.get_scale() == 256
    assert_same_weights(model, reference, 1e-6)


def test_an_overflow_still_skips_the_step_after_zero_grad(client):
    model, optimizer = remote("adam", client)
    before, scaler = everything(model), torch.amp.GradScaler("cpu", init_scale=8)
    scaler.scale(loss_of(model, batch(0)) * math.inf).backward()
    scaler.unscale_(optimizer)
    optimizer.zero_grad()
    scaler.step(optimizer)
    scaler.update()
    assert (optimizer.skipped, scaler.get_scale(), everything(model)) == (True, 4, before)


def test_unscaling_the_dense_optimizer_too_is_refused(client):
    model, optimizer = remote("adam", client)
    before, scaler = everything(model), torch.amp.GradScaler("cpu")
    scaler.scale(loss_of(model, batch(0))).backward()
    scaler.unscale_(optimizer.dense)
    with pytest.raises(embedserve.InvalidArgument, match="unscaled twice"):
        scaler.step(optimizer)
    assert everything(model) == before


def test_a_forgotten_optimizer_is_pointed_out(table):
    model = Embedding(table)
    with pytest.warns(UserWarning, match="piling up"):
        for _ in range(20):
            model.zero_grad()
            model(tensor([0])).sum().backward()


def test_a_compiled_model_trains_alike(client):
    reference, *theirs = local("sgd")
    model, ours = remote("sgd", client)
    for each, optimizers in (
        (reference, theirs),
        (torch.compile(model, backend="aot_eager"), [ours]),
    ):
        for step in range(3):
            loss_of(each, batch(step)).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    assert_same_weights(model, reference, 1e-6)


def test_without_a_scaler_an_infinity_raises_and_changes_nothing(client):
    model, optimizer = remote("adam", client)
    before = everything(model)
    (loss_of(model, batch(0)) * math.inf).backward()
    with pytest.raises(embedserve.InvalidArgument, match="gradients"):
        optimizer.step()
    assert everything(model) == before


def train(address, path, die_after=None):
    """A script that can be run again: 30 steps on random batches, saved after each tenth."""
    model, optimizer = remote("adam", embedserve.connect(address), if_exists="keep")
    state = {"optimizer": optimizer, "scheduler": schedule(optimizer)}
    done = load_checkpoint(path, model, **state)["step"] if path.exists() else 0
    for step in range(done + 1, 31):
        loss_of(model, torch.randint(40, (16, 7))).backward()
        optimizer.step()
        optimizer.zero_grad()
        state["scheduler"].step()
        if step == die_after == 20:  # Between the snapshot and the file.
            torch.save = lambda *_: os.kill(os.getpid(), 9)
        if step % 10 == 0:
            save_checkpoint(path, model, step=step, **state)
        if step == die_after:
            os.kill(os.getpid(), 9)
    return everything(model)


def test_training_that_is_killed_and_resumed_is_bit_equal(client, tmp_path):
    expected = train(client.address, tmp_path / "whole.pt")
    assert len(client.snapshots()) == 1
    for die_after in 14, 20, 27:
        with Server(tmp_path, "--devices=cpu,cpu") as server:
            arguments = server.address, tmp_path / "broken.pt", die_after
            trainer = PROCESSES.Process(target=train, args=arguments, daemon=True)
            trainer.start()
            trainer.join(300)
            assert trainer.exitcode == -9
            server.kill()
    with Server(tmp_path, "--devices=cpu,cpu") as server:
        assert train(server.address, tmp_path / "broken.pt") == expected


def test_recorded_pushes_give_the_same_bits_on_another_number_of_shards(tmp_path):
    kinds = embedserve.SGD, embedserve.Adagrad, embedserve.RowwiseAdagrad, embedserve.Adam
    tables = {
        f"{kind.__name__}.{dtype}": {"optimizer": kind(0.01), "dtype": dtype}
        for kind in kinds
        for dtype in ("float32", "float16", "bfloat16")
    }
    random, recorded = np.random.default_rng(0), []
    for _ in range(20):
        lengths = random.integers(6, size=16 * len(tables))
        ids = random.integers(100, size=lengths.sum())
        recorded.append((ids, random.normal(size=(len(lengths), 5)), lengths))

    def replay(client, pushes):
        for push in pushes:
            client.features(tables, ["sum", "mean"] * (len(tables) // 2)).push(*push)
        arrays = []
        for table in map(client.table, tables):
            blocks = []
            table.scan(lambda *block, into=blocks: into.append(block), optimizer_state=True)
            for column in zip(*blocks, strict=True):
                arrays.append(b"".join(each.tobytes() for each in column if each is not None))
        return arrays

    with embedserve.local_server(tmp_path, devices="cpu,cpu") as client:
        for name, options in tables.items():
            client.create_table(name, 5, 100, padding_idx=0, partitions=6, **options)
        halfway = replay(client, recorded[:10])
        client.snapshot("halfway")
        expected = replay(client, recorded[10:])
    assert halfway != expected
    for shards in 1, 3:
        with embedserve.local_server(tmp_path, devices=",".join(["cpu"] * shards)) as client:
            client.restore("halfway")
            for table in client.tables():
                assert sum(shard["rows"] > 0 for shard in table.info()["shards"]) == shards
            assert replay(client, []) == halfway
            assert replay(client, recorded[10:]) == expected


def test_a_checkpoint_is_tied_to_its_snapshot(client, table, tmp_path):
    model, path, copied = Embedding(table), tmp_path / "a.pt", tmp_path / "b.pt"
    save_checkpoint(path, model, epoch=1)
    (snapshot,) = client.snapshots()
    with pytest.raises(embedserve.InvalidArgument, match="cannot be loaded"):
        save_checkpoint(path, model, epoch=np.arange(2))
    assert (client.snapshots(), list(tmp_path.iterdir())) == ([snapshot], [path])

    with pytest.raises(embedserve.Error, match="cannot write"):
        save_checkpoint(tmp_path / "missing" / "a.pt", model)
    assert client.snapshots() == [snapshot]

    shutil.copy(path, copied)
    table.upsert([0], [[0, 0]])
    save_checkpoint(copied, model)
    assert load_checkpoint(path, model) == {"epoch": 1}
    assert table.lookup(0).tolist() == [1, 2]

    client.snapshot(snapshot["name"], overwrite=True)
    with pytest.raises(embedserve.NotFound, match="lacks the snapshot"):
        load_checkpoint(path, model)
    with pytest.raises(embedserve.InvalidArgument, match="no state for"):
        load_checkpoint(copied, model, optimizer=Optimizer(model))
    model(tensor([0])).sum().backward()
    with pytest.raises(embedserve.InvalidArgument, match="gradients would be lost"):
        save_checkpoint(path, model)
