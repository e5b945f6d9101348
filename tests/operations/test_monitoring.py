"""The alert rules and the dashboard, checked by promtool and against a real scrape."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from servers import Server
from stock_client import Service
from watching import WITH_METRICS, scrape

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/monitoring/alerts.yml"
DASHBOARD = ROOT / "deploy/monitoring/dashboard.json"
MANUAL = ROOT / "docs/monitoring.md"


def slow(histogram, bound, labels=""):
    """Half of it passes `bound` on the bad server, and none on the good."""
    return {
        f'embedserve_{histogram}_bucket{{{labels}le="{bound}"': ("0+5x30", "0+10x30"),
        f'embedserve_{histogram}_bucket{{{labels}le="10"': ("0+10x30", "0+10x30"),
        f'embedserve_{histogram}_bucket{{{labels}le="+Inf"': ("0+10x30", "0+10x30"),
    }


# For each alert, its series by the minute: on a server that must raise it, and on one that is well.
CASES = {
    "Down": {"up{": ("1 0x29", "0x30"), "embedserve_info{": ("1", "_")},
    "NotServing": {"embedserve_serving{": ("0x30", "1x18 0x11")},
    "WritesRefused": {'embedserve_log_failed{cell="3"': ("0x18 1x11", "0x30")},
    "InternalErrors": {
        'embedserve_errors_total{code="DATA_LOSS"': ("0x18 1x11", "7x30"),
        'embedserve_errors_total{code="NOT_FOUND"': ("0x30", "0+9x30"),
    },
    "GpuFailed": {"embedserve_gpu_failed{": ("1x30", "0x30")},
    "Shedding": {
        'embedserve_errors_total{code="RESOURCE_EXHAUSTED"': ("0+20x30", "0+5x30"),
        "embedserve_requests_total{": ("0+1000x30", "0+1000x30"),
    },
    "SlowQueue": slow("request_queue_seconds", 0.25, 'method="Lookup",'),
    "SlowDisk": slow("log_sync_seconds", 0.5),
    "MemoryNearlyFull": {
        'embedserve_memory_used_bytes{budget="tables"': ("95x30", "85x30"),
        'embedserve_memory_limit_bytes{budget="tables"': ("100x30", "100x30"),
        'embedserve_memory_used_bytes{budget="requests"': ("0x30", "100x30"),
        'embedserve_memory_limit_bytes{budget="requests"': ("100x30", "100x30"),
    },
    "ReplicaBehind": {'embedserve_replica_lag_seconds{role="follower"': ("40x30", "20x30")},
}


def promtool(*arguments, text=None):
    command = ["promtool", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def names(text):
    return set(re.findall(r"embedserve_\w+", text))


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("scraped"), *WITH_METRICS) as server:
        service = Service(server.address)
        service.create(dim=2)
        service.lookup("t", [1])
        return scrape(server)


def test_a_scrape_is_well_formed_and_all_of_it_is_in_the_manual(scraped):
    promtool("check", "metrics", text=scraped)
    families = set(re.findall(r"# TYPE embedserve_(\w+)", scraped))
    assert families - set(re.findall(r"`(\w+)`", MANUAL.read_text())) == set()


@pytest.mark.parametrize("file", [ALERTS, DASHBOARD])
def test_every_metric_and_label_that_they_name_exists(scraped, file):
    text = file.read_text()
    assert names(text) and names(text) <= set(re.findall(r"(?m)^\w+", scraped))
    matchers = re.findall(r'(\w+)=~?\\?"([\w|]+)', text)
    assert matchers
    for label, values in matchers:
        assert all(f'{label}="{value}"' in scraped for value in values.split("|"))


def test_each_alert_fires_for_its_trouble_alone(tmp_path):
    assert set(CASES) == set(re.findall(r"alert: Embedserve(\w+)", ALERTS.read_text()))
    assert all(f"`{alert}`" in MANUAL.read_text() for alert in CASES)
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": f'{start},instance="{instance}"}}'.replace("{,", "{"), "values": values}
                for start, both in series.items()
                for instance, values in zip(("bad", "good"), both, strict=True)
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
                    "eval_time": "20m",
                    "exp_samples": [
                        {"labels": f'{{alertname="Embedserve{alert}",instance="bad"}}', "value": 1}
                    ],
                }
            ],
        }
        for alert, series in CASES.items()
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", tmp_path / "tests.yml")


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads(DASHBOARD.read_text().replace("$__rate_interval", "1m"))["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert queries
    rules = [{"record": f"query_{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")
