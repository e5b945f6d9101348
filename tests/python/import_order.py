"""Usage: import_order.py MODULE...

Imports embedserve, grpc and torch, or some of them, in the given order, and uses each.
"""

import importlib
import sys

modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
embedserve = modules["embedserve"]

with embedserve.local_server() as client:
    table = client.import_table("t", [[1, 2], [3, 4]], optimizer=embedserve.SGD(1))
    assert table.bag([0, 1], [2]).tolist() == [[4, 6]]
    assert ("torch" in sys.modules) == ("torch" in modules)
    if grpc := modules.get("grpc"):
        with grpc.insecure_channel(client.address, [("grpc.enable_http_proxy", 0)]) as channel:
            assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
    if torch := modules.get("torch"):
        from embedserve.torch import Embedding

        assert Embedding(table)(torch.tensor([1])).tolist() == [[3, 4]]
