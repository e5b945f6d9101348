import contextlib

import pytest
from clusters import Cluster
from servers import Exited, Server
from stock_client import Service

BACK_ENDS = {
    "cpu": ("embedserve", "cpu"),
    "three_cpus": ("embedserve", "cpu,cpu,cpu"),
    "simulated_gpu": ("embedserve_simulated", "cuda:0"),
    "simulated_mix": ("embedserve_simulated", "cuda:0,cuda:1,cpu"),
    "gpu": ("embedserve", "cuda:0"),
    "gpu_mix": ("embedserve", "cuda:0,cuda:0,cpu"),
    "cluster": ("embedserve", "cpu,cpu"),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "alone(reason): the test is not for a cluster")


def pytest_generate_tests(metafunc):
    """A test runs on every back end that its fixture stands for."""
    names = list(BACK_ENDS)
    if metafunc.definition.get_closest_marker("alone"):
        names.remove("cluster")
    for fixture, chosen in {
        "service": names,
        "fast_service": [name for name in names if "simulated" not in name],
        "plain": [name for name in names if name in ("cpu", "cluster")],
    }.items():
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, chosen, indirect=True)


def start(name, folder):
    program, devices = BACK_ENDS[name]
    if name == "cluster":
        flags = "--cells=5", "--replicas=2", "--durability=process"
        return Cluster(folder, f"--devices={devices}", *flags)
    try:
        return Server(folder, f"--devices={devices}", program=program)
    except Exited as exited:
        if not name.startswith("gpu") or "bits" in exited.args[1]:
            raise
        pytest.skip(exited.args[1].strip())


@pytest.fixture(scope="session")
def connect(tmp_path_factory):
    """Gives the service on a named back end, with no tables. Servers last for the session."""
    servers = {}

    def connect(name):
        if name not in servers:
            servers[name] = stack.enter_context(start(name, tmp_path_factory.mktemp(name)))
        split = "," in BACK_ENDS[name][1]
        service = Service(servers[name].address, partitions=4 if split else None)
        service.clustered = name == "cluster"
        service.data_dir = None if service.clustered else servers[name].data_dir
        service.clear()
        return service

    with contextlib.ExitStack() as stack:
        yield connect


@pytest.fixture
def service(request, connect):
    return connect(request.param)


@pytest.fixture
def fast_service(request, connect):
    """For work too large for the simulator."""
    return connect(request.param)


@pytest.fixture
def plain(request, connect):
    """One server, and a cluster: for what no device has a part in."""
    return connect(request.param)


@pytest.fixture
def cpu(connect):
    return connect("cpu")
