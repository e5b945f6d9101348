import pytest
from servers import Exited, Server
from stock_client import Service

BACK_ENDS = {
    "cpu": ("embedserve", "cpu"),
    "three_cpus": ("embedserve", "cpu,cpu,cpu"),
    "simulated_gpu": ("embedserve_simulated", "cuda:0"),
    "simulated_mix": ("embedserve_simulated", "cuda:0,cuda:1,cpu"),
    "gpu": ("embedserve", "cuda:0"),
    "gpu_mix": ("embedserve", "cuda:0,cuda:0,cpu"),
}


@pytest.fixture(scope="session")
def connect(tmp_path_factory):
    """Gives the service on a named back end, with no tables. Servers last for the session."""
    servers = {}

    def connect(name):
        program, devices = BACK_ENDS[name]
        if name not in servers:
            try:
                folder = tmp_path_factory.mktemp(name)
                servers[name] = Server(folder, f"--devices={devices}", program=program)
            except Exited as exited:
                if not name.startswith("gpu") or "bits" in exited.args[1]:
                    raise
                pytest.skip(exited.args[1].strip())
        service = Service(servers[name].address, partitions=4 if "," in devices else None)
        service.data_dir = servers[name].data_dir
        service.clear()
        return service

    yield connect
    for server in servers.values():
        server.stop()


@pytest.fixture(params=BACK_ENDS)
def service(request, connect):
    return connect(request.param)


@pytest.fixture(params=[name for name in BACK_ENDS if "simulated" not in name])
def fast_service(request, connect):
    """For work too large for the simulator."""
    return connect(request.param)


@pytest.fixture
def cpu(connect):
    return connect("cpu")
