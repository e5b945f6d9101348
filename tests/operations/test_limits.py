"""Requests that ask for too much, and readers that do not read, under a cap on memory."""

import grpc
import numpy as np
import pytest
from servers import BUILD, Server, wait_until
from stock_client import Service, batch, feature, ints, message, refused
from watching import WITH_METRICS, Metrics, peak_mib

MIB = 1 << 20
MEMORY_MIB = 1024  # Of which requests at work get a sixth, and arriving messages an eighth.
DIM = 8192  # So a row is 32 KiB.
SANITIZED = "EMBEDSERVE_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()


@pytest.fixture
def start(tmp_path):
    """The system refuses the server any more memory, unless a sanitizer has to reserve it."""
    servers = []

    def start(*flags):
        cap = () if SANITIZED else ("prlimit", f"--data={MEMORY_MIB * MIB}")
        flags = *WITH_METRICS, f"--memory_mib={MEMORY_MIB}", "--threads=2", *flags
        servers.append(Server(tmp_path, *flags, prefix=cap))
        service = Service(servers[0].address)
        service.create(rows=4096, dim=DIM, initializer={"constant": {"value": 1}})
        return servers[0], service

    yield start
    assert SANITIZED or peak_mib(servers[0]) < MEMORY_MIB
    servers[0].stop()


def lookup(mib):
    """A small request for a reply of this size."""
    return {"batch": batch([feature("t")], np.zeros(mib * MIB // (4 * DIM), np.int32))}


def test_each_limit_is_refused_by_name_before_its_memory_is_taken(start):
    server, service = start()
    before = peak_mib(server)
    rows = {"features": [feature("t")], "ids": ints([0] * 1024), "lengths": ints([1024])}
    for method, fields, reason in [
        ("Lookup", lookup(1025), "reply bytes"),
        ("Lookup", lookup(1000), "the request is too large"),
        ("Lookup", {"batch": rows | {"select": ints([0] * 1024)}}, "selected values"),
        ("Lookup", {"batch": batch([feature("t")] * 65537, [])}, "features"),
        ("Sample", {"table": "t", "count": 2**26 + 1}, "count"),
        ("Sample", {"table": "t", "count": 2**26}, "memory for requests"),
        ("Sample", {"table": "t", "count": 2**20, "include_rows": True}, "reply bytes"),
        ("CreateTable", {"table": {"name": "u", "dim": 1, "rows": 2**32}}, "rows"),
        ("CreateTable", {"table": {"name": "u", "dim": DIM, "rows": 2**14}}, "host memory"),
    ]:
        with refused(reason, code="RESOURCE_EXHAUSTED"):
            service.call(method, **fields)
    assert SANITIZED or peak_mib(server) < before + 100
    with refused("larger than max", code="RESOURCE_EXHAUSTED"):
        service.upsert("t", np.zeros(3100, np.int32), np.zeros((3100, DIM), np.float32))
    assert len(service.call("Lookup", **lookup(64)).values.data) == 64 * MIB


def field(number, body):
    """In protobuf's encoding, with a length of four bytes."""
    length = [len(body) >> shift & 127 | 128 * (shift < 21) for shift in (0, 7, 14, 21)]
    return bytes([number << 3 | 2, *length]) + body


def number(kind, name):
    return message(kind).DESCRIPTOR.fields_by_name[name].number


def test_a_message_that_would_swell_as_it_is_parsed_is_refused(start):
    _, service = start()
    count = 8 * MIB
    for body in [
        field(number("Batch", "ids"), field(number("Tensor", "ints"), b"\0\0" * count)),
        bytes([number("Batch", "features") << 3 | 2, 0]) * count,
        b"\x78\0" * count,  # Fields that the schema lacks.
        b"\x7b" + b"\x7b\x7c" * count + b"\x7c",  # Likewise, as groups in a group.
    ]:
        request = field(number("LookupRequest", "batch"), body)
        for method, wrapped in ("Lookup", request), ("Exchange", field(1, request)):
            with refused("parsing the request", code="RESOURCE_EXHAUSTED"):
                service.channel.unary_unary(f"/embedserve.v1.EmbeddingService/{method}")(wrapped)
    assert service.lookup("t", [0] * 50_000, [50_000], "max").tolist() == [[1] * DIM]


def test_a_compressed_message_is_not_inflated(start):
    _, service = start()
    with refused("gzip", code="UNIMPLEMENTED"):
        request = message("LookupRequest", **lookup(16))
        service.method("Lookup")(request, compression=grpc.Compression.Gzip)


def stall(address, calls, mib):
    """Asks for replies on a connection of its own, and reads none until they are iterated."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
    options += [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    channel = grpc.insecure_channel(address, options)
    method = channel.unary_stream("/embedserve.v1.EmbeddingService/Lookup")
    request = message("LookupRequest", **lookup(mib)).SerializeToString()
    return channel, [method(request, 300) for _ in range(calls)]


def await_answers(server, count):
    wait_until(lambda: Metrics(server)("requests_total", method="Lookup") == count)


def held_mib(server):
    return Metrics(server)("memory_used_bytes", budget="requests") / MIB


def test_a_stuck_connection_gets_half_of_the_memory_and_loses_nothing_by_being_slow(start):
    server, service = start()
    _channel, calls = stall(server.address, 200, 8)
    await_answers(server, 200)
    wait_until(lambda: held_mib(server) < 81)
    assert held_mib(server) >= 80
    assert len(service.call("Lookup", **lookup(64)).values.data) == 64 * MIB
    codes = []
    for call in calls:
        try:
            codes.append(len(next(call)) // MIB)
        except grpc.RpcError as error:
            codes.append(error.code().name)
    assert set(codes) <= {8, "RESOURCE_EXHAUSTED", "CANCELLED"}
    assert 8 in codes
    wait_until(lambda: held_mib(server) == 0)


def test_stuck_connections_that_fill_the_memory_together_are_cut_off(start):
    server, service = start()
    _stuck = [stall(server.address, 20, 8) for _ in range(8)]
    await_answers(server, 160)
    wait_until(lambda: held_mib(server) < MEMORY_MIB / 12)
    assert Metrics(server)("readers_cut_off_total") > 0
    assert len(service.call("Lookup", **lookup(64)).values.data) == 64 * MIB
    server.await_log("is not reading its replies")


def test_a_scan_that_is_not_read_is_cut_off_in_the_end_and_lets_its_table_go(start):
    server, service = start("--reply_timeout=1s")
    pages = service.call("Scan", table="t", packed=True)
    next(pages)
    service.call("DropTable", table="t")
    wait_until(lambda: Metrics(server)("memory_used_bytes") == 0)
    with refused(code="CANCELLED"):
        list(pages)
