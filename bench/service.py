"""`dlrm` requests through a real server and each interface, beside other parameter servers."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc
import numpy as np
import peers
import torch
import workloads
from engine import array, load_messages, tensor
from timing import Timer, medians, print_row, timed

import embedserve
from embedserve.torch import EmbeddingBagCollection, Optimizer

Call = Callable[[int], object]  # Sends the numbered batch.


class Requests:
    """One workload's batches, as each contender would be given them."""

    def __init__(self, samples: int, train: bool) -> None:
        self.workload = workloads.dlrm(samples)
        self.batches, self.train = self.workload.batches, train
        self.names = [f"t{i}" for i in range(len(self.workload.rows))]
        self.gradients = torch.randn(len(self.batches[0].lengths), self.workload.dim)

    def peer(self, peer: peers.Peer) -> Call:
        ids = [torch.from_numpy(self.workload.joined_ids(each)).int() for each in self.batches]
        offsets = torch.from_numpy(np.cumsum([0, *self.batches[0].lengths])).int()

        def call(i: int) -> object:
            pooled = peer.lookup(ids[i], offsets)
            if self.train:
                peer.push(ids[i], offsets, self.gradients)
            return pooled

        return call

    def numpy(self, client: embedserve.Client) -> Call:
        features, gradients = client.features(self.names), self.gradients.numpy()

        def call(i: int) -> object:
            pooled = features.lookup(self.batches[i].ids, self.batches[i].lengths)
            if self.train:
                features.push(self.batches[i].ids, gradients, self.batches[i].lengths)
            return pooled

        return call

    def module(self, client: embedserve.Client) -> Call:
        bags = EmbeddingBagCollection({name: client.table(name) for name in self.names})
        optimizer, gradients = Optimizer(bags), self.gradients.chunk(len(self.names))
        lengths = self.batches[0].lengths.reshape(len(self.names), -1)
        inputs = [
            {
                name: ids.view(lengths.shape[1], -1)
                for name, ids in zip(
                    self.names,
                    torch.from_numpy(each.ids).split(lengths.sum(1).tolist()),
                    strict=True,
                )
            }
            for each in self.batches
        ]

        def call(i: int) -> object:
            with torch.set_grad_enabled(self.train):
                pooled = list(bags(inputs[i]).values())
            if self.train:
                torch.autograd.backward(pooled, gradients)
                optimizer.step()
            return [each.detach() for each in pooled] if self.train else pooled

        return call

    def stub(self, client: embedserve.Client, build: Path) -> Call:
        messages = load_messages(build)
        channel = grpc.insecure_channel(client.address, peers.GRPC_OPTIONS)
        features = [{"table": name, "pooling": "POOLING_SUM"} for name in self.names]
        methods = {
            name: channel.unary_unary(f"/embedserve.v1.EmbeddingService/{name}")
            for name in ("Lookup", "Push")
        }

        def send(name: str, **fields: object) -> bytes:
            request = messages[f"embedserve.v1.{name}Request"](**fields)
            return bytes(methods[name](request.SerializeToString()))

        def call(i: int) -> object:
            ids, lengths = tensor(self.batches[i].ids), tensor(self.batches[i].lengths)
            batch = {"features": features, "ids": ids, "lengths": lengths}
            reply = messages["embedserve.v1.LookupResponse"].FromString(send("Lookup", batch=batch))
            if self.train:
                send("Push", batch=batch, gradients=tensor(self.gradients.numpy()))
            return array(reply.values)

        return call

    def checked(self, call: Call) -> Timer:
        """Every row starts at 0.5, and training moves it."""
        first = np.asarray(call(0)).reshape(-1, self.workload.dim)
        if self.train:
            assert not np.array_equal(np.asarray(call(0)).reshape(first.shape), first)
        else:
            assert (first == 0.5 * self.batches[0].lengths[:, None]).all()
        return timed(call)


@contextlib.contextmanager
def server(devices: str, durability: str, rows: list[int]) -> Iterator[embedserve.Client]:
    flags = [f"--durability={durability}", "--checkpoint_interval=1h"]
    with (
        tempfile.TemporaryDirectory() as folder,
        embedserve.local_server(folder, devices=devices, flags=flags) as client,
    ):
        start, sgd = embedserve.Constant(0.5), embedserve.SGD(lr=peers.RATE)
        for i, count in enumerate(rows):
            client.create_table(f"t{i}", peers.DIM, count, initializer=start, optimizer=sgd)
        yield client
        for table in client.tables():  # So that stopping has nothing to save.
            client.drop_table(table.name)


def run(build: Path, devices: str) -> None:
    rows = workloads.dlrm(1).rows
    plan = {
        "snapshot": {"online-1": 1, "online-16": 16, "batch-512": 512, "train-512, no log": 512},
        "fsync": {"train-512": 512},
    }
    with peers.start(sum(rows)) as others:
        print()
        print_row(
            "Request, ms", *others, "NumPy", "Ratio", "torch modules", "Stock stub", rule=True
        )
        for durability, sizes in plan.items():
            with server(devices, durability, rows) as client:
                for name, samples in sizes.items():
                    requests = Requests(samples, train=name.startswith("train"))
                    calls = [requests.peer(peer) for peer in others.values()]
                    calls += [
                        requests.numpy(client),
                        requests.module(client),
                        requests.stub(client, build),
                    ]
                    rounds = 3 if requests.train else 10
                    *theirs, ours, module, stub = medians(
                        *map(requests.checked, calls), rounds=rounds
                    )
                    print_row(name, *theirs, ours, f"{min(theirs) / ours:.1f}", module, stub)
