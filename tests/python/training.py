"""A small model, and its training with local tables or remote ones."""

import multiprocessing

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import embedserve
from embedserve.torch import Optimizer, to_local, to_remote

ROWS = 40
OPTIMIZERS = {
    "sgd": (embedserve.SGD, torch.optim.SGD, {"lr": 0.1}),
    "adagrad": (embedserve.Adagrad, torch.optim.Adagrad, {"lr": 0.05, "eps": 1e-4}),
    "adam": (embedserve.Adam, torch.optim.SparseAdam, {"lr": 0.01, "eps": 1e-4}),
}

# Its children start with torch imported, which is most of their cost.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch", "torch._dynamo", "pytest"])


class Model(nn.Module):
    """The item and the history share a table, and the history is computed twice."""

    def __init__(self, seed=0, sparse=True):
        super().__init__()
        torch.manual_seed(seed)
        self.item = nn.Embedding(ROWS, 8, padding_idx=0, sparse=sparse)
        self.history = nn.EmbeddingBag(ROWS, 8, padding_idx=0, sparse=sparse)
        self.history.weight = self.item.weight
        self.user = nn.EmbeddingBag(ROWS, 4, mode="sum", sparse=sparse)
        self.dense = nn.Sequential(nn.Linear(20, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, ids):
        history = checkpoint(lambda x: self.history(x).tanh(), ids[:, 1:5], use_reentrant=False)
        return self.dense(torch.cat([self.item(ids[:, 0]), history, self.user(ids[:, 5:])], 1))


def batch(step, size=16):
    return torch.randint(ROWS, (size, 7), generator=torch.Generator().manual_seed(step))


def loss_of(model, ids):
    return (model(ids) - ids[:, :1].sin()).square().mean()


def local(kind, **options):
    """A model, and optimizers for its tables and for the rest."""
    _, make, settings = OPTIMIZERS[kind]
    model = Model(**options)
    sparse = make([model.item.weight, model.user.weight], **settings)
    return model, sparse, torch.optim.SGD(model.dense.parameters(), lr=0.05, momentum=0.5)


def remote(kind, client, seed=0, if_exists="error", **options):
    make, _, settings = OPTIMIZERS[kind]
    model = to_remote(Model(seed), client, make(**settings), prefix=f"{kind}.", if_exists=if_exists)
    dense = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    return model, Optimizer(model, dense=dense, **options)


def schedule(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, step_size=7, gamma=0.95)


def assert_same_weights(model, reference, within=1e-5):
    actual, expected = to_local(model).state_dict(), reference.state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=within)
    assert (expected["user.weight"] - Model().user.weight).abs().max() > 100 * within


def everything(model):
    """The bytes of all weights, and of the tables' Adam state."""
    arrays = [weight.detach().numpy() for weight in model.parameters()]
    for table in model.item.table, model.user.table:
        table.scan(lambda *block: arrays.extend(block), optimizer_state=True)
    return [array.tobytes() for array in arrays]
