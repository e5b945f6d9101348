"""Trains a two-tower retrieval model with sampled softmax, on a private server."""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import embedserve
from embedserve.torch import Embedding, EmbeddingBag, Optimizer, sampled_softmax_loss

DIM, HISTORY, BATCH, NEGATIVES = 32, 10, 256, 256
COLUMNS = "userid", "movieid", "timestamp"


def read_ratings(path: Path) -> list[list[int]]:
    """The user, item and time of each row of MovieLens's ratings.csv."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = (row for row in csv.reader(file) if "".join(row).strip())
        columns = [[name.strip().lower() for name in header].index(name) for name in COLUMNS]
        return [[int(row[column]) for column in columns] for row in rows]
    except (OSError, ValueError, IndexError) as error:
        sys.exit(f"{path}: expected UTF-8 with integers {COLUMNS}, separated by commas: {error}")


def generate_ratings() -> list[list[int]]:
    """Each of 500 users keeps to one of 20 genres of 25 items."""
    items = np.random.default_rng(0).integers(25, size=(500, 20))
    return [[user, user % 20 * 25 + item, time] for (user, time), item in np.ndenumerate(items)]


def examples(ratings: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each rating's item, the user's items before it, and whether it is the user's last.

    Items are numbered from 1, and 0 pads a short history.
    """
    users, items, _ = np.array(sorted(ratings, key=lambda row: (row[0], row[2]))).T
    items = np.unique(items, return_inverse=True)[1] + 1
    print(f"{len(items)} ratings of {items.max()} items by {len(set(users))} users")
    earlier = np.arange(len(items))[:, None] - np.arange(1, HISTORY + 1)
    same_user = (earlier >= 0) & (users[earlier.clip(0)] == users[:, None])
    histories = np.where(same_user, items[earlier.clip(0)], 0)
    last = np.append(users[1:] != users[:-1], True)
    return torch.tensor(items), torch.tensor(histories), torch.tensor(last)


def recall(scores: torch.Tensor, targets: torch.Tensor) -> float:
    best = scores.topk(min(10, scores.shape[1])).indices
    return (best == targets[:, None]).any(1).float().mean().item()


def train(client: embedserve.Client, ratings: list[list[int]], steps: int) -> None:
    torch.manual_seed(0)
    targets, histories, held_out = examples(ratings)
    training = (~held_out).nonzero()[:, 0]
    if len(training) == 0:
        sys.exit("no user has two ratings, so there is nothing to train on")
    counts = targets[training].bincount(minlength=int(targets.max()) + 1)
    table = client.create_table(
        "items",
        dim=DIM,
        rows=len(counts),
        padding_idx=0,
        initializer=embedserve.Normal(stddev=0.1),
        optimizer=embedserve.Adagrad(lr=0.1),
    )
    table.set_sampling_weights(torch.arange(1, len(counts)), (counts[1:] + 1) ** 0.75)

    user_tower = nn.Sequential(EmbeddingBag(table, mode="mean"), nn.Linear(DIM, DIM))
    item_tower = Embedding(table)
    model = nn.ModuleList([user_tower, item_tower])
    optimizer = Optimizer(model, dense=torch.optim.Adam(model.parameters(), lr=0.01))
    for step in range(steps):
        batch = training[torch.randint(len(training), (BATCH,))]
        users = user_tower(histories[batch])
        loss = sampled_softmax_loss(users, targets[batch], item_tower, NEGATIVES)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    with torch.no_grad():
        scores = user_tower(histories[held_out]) @ item_tower(torch.arange(len(counts))).T
    print(f"most popular items: recall@10 {recall(counts[None], targets[held_out]):.3f}")
    print(f"two towers: recall@10 {recall(scores, targets[held_out]):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", nargs="?", type=Path, help="the default is generated data")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    ratings = read_ratings(args.ratings) if args.ratings else generate_ratings()
    if not ratings:
        sys.exit(f"{args.ratings} has no ratings")
    with embedserve.local_server() as client:
        train(client, ratings, args.steps)
