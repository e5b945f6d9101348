"""Parameter servers as a competent user would build them around PyTorch, on loopback.

Each holds one joined table and gets one message a request. Run as a program, this is the server.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import numpy as np
import torch
import torch.distributed.rpc as rpc
import torch.nn.functional as F

DIM = 128
RATE = 0.01
GRPC_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
_weight = torch.empty(0)


class Peer(NamedTuple):
    lookup: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # From ids and offsets.
    push: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]


def lookup(ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return F.embedding_bag(ids, _weight, offsets, mode="sum", include_last_offset=True)


def push(ids: torch.Tensor, offsets: torch.Tensor, gradients: torch.Tensor) -> None:
    _weight.index_add_(0, ids, gradients.repeat_interleave(offsets.diff(), dim=0), alpha=-RATE)


def _pack(ids: torch.Tensor, offsets: torch.Tensor, *more: torch.Tensor) -> bytes:
    sizes = np.array([len(ids), len(offsets)], np.int32)
    return b"".join([sizes.data, *(part.numpy().data for part in (ids, offsets, *more))])


def _unpack(message: bytes) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    words = torch.frombuffer(message, dtype=torch.int32)
    ids, offsets = words[:2].tolist()
    rest = words[2 + ids + offsets :].view(torch.float32).view(-1, DIM)
    return words[2 : 2 + ids], words[2 + ids : 2 + ids + offsets], rest


def _join_rpc(rank: int, folder: str) -> None:
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{folder}/meeting", _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(["server", "client"][rank], rank=rank, world_size=2, rpc_backend_options=options)


def serve(rows: int, folder: str) -> None:
    global _weight  # noqa: PLW0603 - torch's RPC calls plain functions.
    _weight = torch.full((rows, DIM), 0.5)

    def on_push(message: bytes, _context: object) -> bytes:
        push(*_unpack(message))
        return b""

    handlers = {
        "Lookup": lambda message, _: lookup(*_unpack(message)[:2]).numpy().tobytes(),
        "Push": on_push,
    }
    methods = {name: grpc.unary_unary_rpc_method_handler(run) for name, run in handlers.items()}
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("P", methods)],
        None,
        GRPC_OPTIONS,
    )
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)
    server.start()
    _join_rpc(0, folder)
    rpc.shutdown()  # Waits for the client's.


@contextlib.contextmanager
def start(rows: int) -> Iterator[dict[str, Peer]]:
    with tempfile.TemporaryDirectory() as folder:
        program = f"import peers; peers.serve({rows}, {folder!r})"
        command = [sys.executable, "-W", "ignore", "-c", program]
        with subprocess.Popen(
            command, cwd=os.path.dirname(__file__), stdout=subprocess.PIPE
        ) as server:
            assert server.stdout
            channel = grpc.insecure_channel(
                f"127.0.0.1:{int(server.stdout.readline())}", GRPC_OPTIONS
            )
            get, put = channel.unary_unary("/P/Lookup"), channel.unary_unary("/P/Push")
            _join_rpc(1, folder)
            try:
                yield {
                    "grpcio + PyTorch": Peer(
                        lambda *batch: torch.frombuffer(get(_pack(*batch)), dtype=torch.float32),
                        lambda *batch: put(_pack(*batch)),
                    ),
                    "torch.distributed.rpc": Peer(
                        lambda *batch: rpc.rpc_sync("server", lookup, batch),
                        lambda *batch: rpc.rpc_sync("server", push, batch),
                    ),
                }
            finally:
                rpc.shutdown()
