import os

import pytest

import embedserve

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


@pytest.fixture(scope="session")
def server():
    with embedserve.local_server(devices="cpu,cpu") as client:
        yield client


@pytest.fixture
def client(server):
    """A new client of a server with no tables and no snapshots."""
    with embedserve.connect(server.address) as client:
        for table in client.tables():
            client.drop_table(table.name)
        for snapshot in client.snapshots():
            client.delete_snapshot(snapshot["name"])
        yield client


@pytest.fixture
def table(client):
    rows = [[1, 2], [3, 4], [5, 6], [7, 8]]
    return client.import_table("t", rows, optimizer=embedserve.SGD(1))
