"""What the client tells a server that has too much to do, and what it spares it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import embedserve


@contextlib.contextmanager
def overloaded():
    """Gives the address of a server that refuses every read, and the timeouts that it was told."""
    told = []

    def refuse(_, call):
        told.append(dict(call.invocation_metadata()).get("embedserve-timeout-ms"))
        call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the server is overloaded: go away")

    methods = {
        "GetStatus": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "Exchange": grpc.stream_stream_rpc_method_handler(refuse),
    }
    service = grpc.method_handlers_generic_handler("embedserve.v1.EmbeddingService", methods)
    server = grpc.server(ThreadPoolExecutor(2), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}", told
    server.stop(None)


@pytest.mark.parametrize(("seconds", "header"), [(30, "30000"), (20.0001, "20001"), (60, None)])
def test_the_timeout_is_told_unless_it_is_long(seconds, header):
    with overloaded() as (address, told), embedserve.connect(address, timeout=seconds) as client:
        with pytest.raises(embedserve.ResourceExhausted, match="go away"):
            client.multinomial([1.0], 1)
        assert told == [header]


def test_most_reads_are_kept_from_a_server_that_refuses_them():
    with overloaded() as (address, told), embedserve.connect(address) as client:
        for _ in range(1000):
            with pytest.raises(embedserve.ResourceExhausted, match="overloaded"):
                client.multinomial([1.0], 1)
        assert 2 <= len(told) < 100
