"""Trains a small DLRM on generated clicks, with its tables on a server."""

import argparse

import torch
from torch import nn

import embedserve
from embedserve.torch import EmbeddingBagCollection, Optimizer

DIM, NUMBERS, BATCH = 16, 4, 256
# Each feature's table, and its ids in a sample. Two features share a table.
FEATURES = {
    "user": ("users", 1),
    "item": ("items", 1),
    "history": ("items", 5),
    "tags": ("tags", 3),
}
ROWS = {"users": 2000, "items": 1000, "tags": 50}


class Dlrm(nn.Module):
    def __init__(self, client: embedserve.Client) -> None:
        super().__init__()
        tables = {
            name: client.create_table(
                f"dlrm.{name}",
                dim=DIM,
                rows=rows,
                initializer=embedserve.Normal(stddev=0.05),
                optimizer=embedserve.RowwiseAdagrad(lr=0.05),
            )
            for name, rows in ROWS.items()
        }
        self.bags = EmbeddingBagCollection({name: tables[t] for name, (t, _) in FEATURES.items()})
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 32), nn.ReLU(), nn.Linear(32, DIM))
        pairs = len(FEATURES) * (len(FEATURES) + 1) // 2
        self.top = nn.Sequential(nn.Linear(DIM + pairs, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, numbers: torch.Tensor, ids: dict[str, torch.Tensor]) -> torch.Tensor:
        bottom = self.bottom(numbers)
        vectors = torch.stack([bottom, *self.bags(ids).values()], dim=1)
        i, j = torch.triu_indices(vectors.shape[1], vectors.shape[1], offset=1)
        logits: torch.Tensor = self.top(torch.cat([bottom, (vectors @ vectors.mT)[:, i, j]], dim=1))
        return logits.squeeze(1)


def clicks() -> tuple[torch.Tensor, dict[str, torch.Tensor], torch.Tensor]:
    """A batch whose labels depend mostly on the ids, so that the tables have to learn."""
    numbers = torch.randn(BATCH, NUMBERS)
    ids = {name: torch.randint(ROWS[t], (BATCH, size)) for name, (t, size) in FEATURES.items()}
    appeal = 3 * ids["item"][:, 0].sin() + ids["tags"].cos().sum(1) + numbers[:, 0] / 2
    return numbers, ids, torch.bernoulli(appeal.sigmoid())


def train(client: embedserve.Client, steps: int) -> None:
    torch.manual_seed(0)
    model = Dlrm(client)
    optimizer = Optimizer(model, dense=torch.optim.Adam(model.parameters(), lr=0.01))
    upcoming = clicks()
    for step in range(steps + 1):
        (numbers, ids, labels), upcoming = upcoming, clicks()
        model.bags.prefetch(upcoming[1])  # Optional: it trades one step of staleness for overlap.
        loss = nn.functional.binary_cross_entropy_with_logits(model(numbers, ids), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="HOST:PORT; the default is a private server")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    with embedserve.connect(args.server) if args.server else embedserve.local_server() as client:
        train(client, args.steps)
