"""The service through grpcio and plain protobuf, as any generated stub would call it."""

import contextlib

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory
from servers import BUILD

_FILES = descriptor_pb2.FileDescriptorSet.FromString((BUILD / "embedserve.binpb").read_bytes())
_MESSAGES = message_factory.GetMessages(_FILES.file)
_DTYPES = {1: "float32", 2: "float16", 3: "uint16", 4: "float64", 5: "int32", 6: "int64", 7: "bool"}
_STREAMED = ("Scan",)
_PATHS = {
    method.name: f"/{file.package}.{service.name}/{method.name}"
    for file in _FILES.file
    for service in file.service
    for method in service.method
}


def message(name, /, **fields):
    return _MESSAGES[f"embedserve.v1.{name}"](**fields)


def ints(values):
    """A readable tensor, or a packed one if `values` is an array."""
    return packed(values) if isinstance(values, np.ndarray) else {"ints": list(values)}


def floats(values):
    if isinstance(values, np.ndarray):
        return packed(values)
    return {"floats": np.ravel(values).tolist()}


def packed(array):
    dtype = next(number for number, name in _DTYPES.items() if array.dtype == name)
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def array(tensor):
    if tensor.dtype:
        return np.frombuffer(tensor.data, _DTYPES[tensor.dtype]).reshape(tensor.shape)
    values = np.array(tensor.ints) if tensor.ints else np.array(tensor.floats, np.float32)
    return values.reshape(tensor.shape)


def feature(table, mode=None, **fields):
    return {"table": table, "pooling": f"POOLING_{(mode or 'unspecified').upper()}", **fields}


def batch(features, ids, lengths=None, weights=None, select=None):
    given = {"features": features, "ids": ints(ids)}
    for name, values, form in [
        ("lengths", lengths, ints),
        ("weights", weights, floats),
        ("select", select, ints),
    ]:
        if values is not None:
            given[name] = form(values)
    return given


@contextlib.contextmanager
def refused(*parts, code="INVALID_ARGUMENT"):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    for part in parts:
        assert part in caught.value.details()


class Service:
    """EmbeddingService and ClusterService. With `roots`, a PEM file, it speaks TLS."""

    def __init__(self, address, partitions=None, token=None, roots=None):
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        options.append(("grpc.initial_reconnect_backoff_ms", 100))
        options.append(("grpc.max_reconnect_backoff_ms", 500))
        if roots:
            credentials = grpc.ssl_channel_credentials(roots.read_bytes())
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.partitions = partitions
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def method(self, name, kind=None):
        kind = kind or ("unary_stream" if name in _STREAMED else "unary_unary")
        return getattr(self.channel, kind)(
            _PATHS[name],
            request_serializer=lambda request: request.SerializeToString(),
            response_deserializer=_MESSAGES[f"embedserve.v1.{name}Response"].FromString,
        )

    def call(self, name, /, timeout=300, **fields):
        return self.method(name)(message(f"{name}Request", **fields), timeout, self.metadata)

    def start(self, name, /, timeout=300, **fields):
        return self.method(name).future(message(f"{name}Request", **fields), timeout, self.metadata)

    def create(self, name="t", values=None, **options):
        """Makes a table, split over the shards, that holds `values` if they are given."""
        if values is not None:
            options = {"rows": len(values), "dim": len(values[0])} | options
        if self.partitions:
            options.setdefault("partitions", self.partitions)
        info = self.call("CreateTable", table={"name": name, **options}).table
        if values is not None:
            self.upsert(name, range(len(values)), values)
        return info

    def info(self, table="t"):
        return self.call("GetTable", table=table).table

    def upsert(self, table, ids, rows, **fields):
        return self.call("Upsert", table=table, ids=ints(ids), rows=floats(rows), **fields)

    def lookup(self, table, ids, lengths=None, mode=None, **more):
        request = batch([feature(table, mode)], ids, lengths, **more)
        return array(self.call("Lookup", batch=request).values)

    def push(self, table, ids, gradients, lengths=None, mode=None, lr=None, **more):
        request = batch([feature(table, mode)], ids, lengths, **more)
        return self.call("Push", batch=request, gradients=floats(gradients), learning_rate=lr)

    def weigh(self, table, ids, weights):
        self.call("SetSamplingWeights", table=table, ids=ints(ids), weights=floats(weights))

    def sample(self, count, **fields):
        reply = self.call("Sample", count=count, packed=True, **fields)
        return array(reply.ids), array(reply.log_probs)

    def scan(self, table="t", field="rows"):
        pages = self.call("Scan", table=table, include_optimizer_state=True, packed=True)
        return np.concatenate([array(getattr(page, field)) for page in pages])

    def state(self, table="t"):
        return self.scan(table, "optimizer_state")

    def clear(self):
        for table in self.call("ListTables").tables:
            self.call("DropTable", table=table.definition.name)
