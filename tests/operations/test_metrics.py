"""What a scrape says, and who may have it."""

import base64
import urllib.error

import pytest
from servers import Server
from stock_client import Service, batch, feature, floats, message, refused
from watching import WITH_METRICS, Metrics, refusal, scrape

SGD = {"sgd": {}, "learning_rate": 1}
ROW = batch([feature("t")], [0])


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, *WITH_METRICS) as server:
        yield server


def test_requests_and_errors_count_by_method_also_within_a_stream(server):
    service = Service(server.address)
    service.create(values=[[1, 2]], optimizer=SGD)
    service.lookup("t", [0])
    service.scan()
    with refused(code="NOT_FOUND"):
        service.lookup("other", [0])
    requests = [
        {"lookup": {"batch": ROW}},
        {"push": {"batch": ROW, "gradients": floats([1, 1])}},
        {"lookup": {"batch": ROW}},
        {"sample": {"table": "t", "count": -1}},
    ]
    exchange = service.method("Exchange", "stream_stream")
    with refused("count"):
        list(exchange(message("ExchangeRequest", **each) for each in requests))
    assert list(exchange(iter([]))) == []

    metrics = Metrics(server)
    expected = {"CreateTable": 1, "Upsert": 1, "Scan": 1, "Lookup": 4, "Push": 1, "Sample": 1}
    assert {name: metrics("requests_total", method=name) for name in expected} == expected
    assert metrics("requests_total") == metrics("request_seconds_count") == 9
    assert metrics("errors_total", method="Lookup", code="NOT_FOUND") == 1
    assert metrics("errors_total", method="Sample", code="INVALID_ARGUMENT") == 1
    assert metrics("errors_total") == 2
    assert metrics("batch_requests_sum", queue="reads") == 4
    assert metrics("batch_requests_sum", queue="writes") == 3
    assert metrics("log_sync_seconds_count") >= 3
    assert metrics("log_sync_seconds_sum") > 0


def test_a_refusal_at_the_door_counts(tmp_path):
    with Server(tmp_path, *WITH_METRICS, env={"EMBEDSERVE_TOKEN": "secret"}) as server:
        with refused(code="UNAUTHENTICATED"):
            Service(server.address).lookup("t", [0])
        metrics = Metrics(server)
        assert metrics("errors_total", method="Lookup", code="UNAUTHENTICATED") == 1
        assert metrics("requests_total") == 1


def test_time_is_split_into_queue_and_kernel(tmp_path):
    with Server(tmp_path, *WITH_METRICS, "--batch_wait=300ms") as server:
        service = Service(server.address)
        service.create(values=[[1, 2]])
        service.lookup("t", [0])
        metrics = Metrics(server)
        queue, kernel, total = (
            metrics(f"request_{part}seconds_sum", method="Lookup")
            for part in ("queue_", "kernel_", "")
        )
        assert queue > 0.29
        assert 0 < kernel <= total - queue


def test_a_table_has_its_series_until_it_is_dropped(server):
    service = Service(server.address)
    service.create("plain", rows=10, dim=4)
    service.create("keys", dim=2, max_rows=2, evict=True)
    for key in 7, 8, 9:
        service.upsert("keys", [key], [[1, 2]])
    service.call("Lookup", batch=batch([feature("plain"), feature("keys")], [0, 1, 2, 7, 9, 7]))
    metrics = Metrics(server)
    assert metrics("table_rows", table="plain", device="cpu", role="primary") == 10
    assert metrics("table_bytes", table="plain") == 160
    assert metrics("table_rows", table="keys") == 2
    assert metrics("table_evictions_total", table="keys") == 1
    assert metrics("table_misses_total", table="keys") == metrics("table_misses_total") == 2
    assert metrics("memory_used_bytes", budget="tables") >= metrics("table_bytes")
    service.call("DropTable", table="keys")
    assert 'keys"' not in scrape(server)


def test_rows_that_a_gpu_keeps_on_the_host_show(tmp_path):
    flags = *WITH_METRICS, "--devices=cuda:0"
    with Server(tmp_path, *flags, program="embedserve_simulated") as server:
        [shard] = Service(server.address).create(rows=4096, dim=4, gpu_share=0).shards
        spilled = Metrics(server)("table_spilled_bytes", table="t", device="cuda:0")
        assert spilled == shard.spilled_bytes > 0


def test_metrics_are_off_unless_asked_for_and_never_open_by_accident(tmp_path):
    with Server(tmp_path) as server:
        assert "metrics at" not in server.log()
        taken = refusal(tmp_path / "second", f"--metrics_listen={server.address}")
    assert "--metrics_listen: cannot listen" in taken
    assert "--metrics_open" in refusal(tmp_path, "--metrics_listen=0.0.0.0:0", "--insecure")


def test_a_password_guards_them(tmp_path):
    def basic(password):
        return {"Authorization": "Basic " + base64.b64encode(b"metrics:" + password).decode()}

    with Server(tmp_path, *WITH_METRICS, env={"EMBEDSERVE_METRICS_PASSWORD": "secret"}) as server:
        for headers in {}, basic(b""), basic(b"secreT"), {"Authorization": "Basic ???"}:
            with pytest.raises(urllib.error.HTTPError, match="401"):
                scrape(server, headers)
        assert "embedserve_serving 1" in scrape(server, basic(b"secret"))
