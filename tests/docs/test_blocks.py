"""Runs the manual's fenced blocks as they are written.

Blocks with a fixed port run in a network namespace of their own.
"""

import datetime
import json
import shutil
import sys

import numpy as np
import pytest
from certificates import Authority
from clusters import Etcd
from namespaces import isolated, run
from pages import BLOCKS, GRPCURL_BLOCKS, ROOT, find
from servers import BUILD, Process, Server
from stock_client import Service

import embedserve

NOT_RUN = {
    ("README.md", "./dev serve"): "./dev is what runs this test",
    ("CONTRIBUTING.md", "./dev test"): "likewise",
    ("deployment.md", "./dev test"): "likewise",
    ("README.md", "sudo apt"): "it builds the package again; CI's wheel stage installs that",
    ("python.md", "./dev wheel"): "likewise",
    ("cuda.md", "./dev build"): "it needs a GPU",
    ("operations.md", "docker build"): "it needs Docker; CI's image stage runs what it would",
    ("deployment.md", "export EMBEDSERVE_TOKEN"): "likewise, and cluster.test_compose does",
    ("deployment.md", "docker build"): "likewise, and cluster.test_chart does",
    ("embedctl.md", "$ embedctl cluster"): "it shows a report, whose form tests/cli checks",
    ("architecture.md", "client/"): "it is a diagram",
}
CLAIMED = set()
DEFAULT = "127.0.0.1:50051"


def block(page, start):
    """The text of a block, which a test below must then run."""
    CLAIMED.add(found := find(page, start))
    return found.text


def shell(script, folder):
    return run("bash", "-ec", f'PATH="{BUILD}/bin:$PATH"\n{script}', cwd=folder, timeout=600)


def python(code, **names):
    """Runs code that takes `names` for granted, and returns them with those that it defines."""
    exec(code, names)
    return names


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is missing")


@pytest.fixture
def client():
    with embedserve.local_server(devices="cpu") as client:
        yield client


def test_every_block_is_run_or_has_a_reason():
    known = {*CLAIMED, *GRPCURL_BLOCKS, *(find(*key) for key in NOT_RUN)}
    assert [each for each in BLOCKS if each not in known] == []


README_MODULE = block("README.md", "import embedserve")


@isolated
def test_the_readme_trains_a_table(tmp_path):
    with Server(tmp_path, f"--listen={DEFAULT}"):
        python(README_MODULE)
        assert Service(DEFAULT).info("items").step == 1


LOCAL_SERVER = block("python.md", "import embedserve")
FEATURES = block("python.md", "features =")
HASHED = block("python.md", "t = client.create_table")


def test_python_prints_what_its_comment_says(capsys):
    python(LOCAL_SERVER)
    assert capsys.readouterr().out == f"{np.array(json.loads(LOCAL_SERVER.split('#')[-1]), 'f')}\n"


def test_python_looks_up_features(client):
    client.import_table("users", [[1.0], [2.0]])
    client.import_table("items", [[10.0], [20.0]])
    names = python(FEATURES, client=client, ids=[0, 1] * 3, lengths=[2] * 3)
    assert np.ravel(names["values"]).tolist() == [3, 30, 15]


def test_python_makes_hashed_and_quantised_tables(client):
    names = python(HASHED, client=client, embedserve=embedserve)
    assert names["found"].tolist() == [False, False]
    assert {table.name for table in client.tables()} == {"users", "users-int4"}


TO_REMOTE = block("training.md", "from embedserve.torch import Optimizer")
HASHED_MODULE = block("training.md", "users =")
CHECKPOINT = block("training.md", "save_checkpoint")


def test_training_converts_a_model_and_resumes_it(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prelude = """import embedserve, torch
from embedserve.torch import Embedding, load_checkpoint, save_checkpoint
model = torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.Linear(2, 1))
batches = [torch.tensor([0, 1]), torch.tensor([2])]
loss = lambda model, batch: model(batch).sum()
"""
    names = python(prelude + TO_REMOTE, client=client)
    assert [Service(client.address).info(table.name).step for table in client.tables()] == [2]
    prelude = "scheduler, step = torch.optim.lr_scheduler.StepLR(optimizer, 1), 2\n"
    assert python(prelude + CHECKPOINT, **names)["step"] == 2
    assert len(client.snapshots()) == 1
    names = python("hashes = torch.tensor([-7])\n" + HASHED_MODULE, **names)
    assert names["users"](names["hashes"]).shape == (1, 64)


IMPORT = block("embedctl.md", "embedctl import")
FROM_EXPORT = block("embedctl.md", "torch.nn.Embedding")
BENCH = block("embedctl.md", "embedctl bench")
BRIEFLY = """embedctl() {
  [[ $1 != bench ]] || set -- "$@" --rows=100 --warmup=0 --duration=50ms
  command embedctl "$@" --timeout=5m
}
"""


@isolated
def test_embedctl_imports_exports_and_measures(tmp_path):
    import safetensors.numpy

    words = np.arange(8, dtype=np.float32).reshape(4, 2)
    tensors = {"embeddings.word_embeddings.weight": words, "other": -words}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "glove.6B.300d.txt").write_text("the 1 2\nof 3 4\n")
    with Server(tmp_path, f"--listen={DEFAULT}"):
        for name in "users", "items":
            Service(DEFAULT).create(name, words)
        shell(BRIEFLY + IMPORT + BENCH + "embedctl export words words.safetensors", tmp_path)
    assert np.load(tmp_path / "words.npy").tolist() == words.tolist()
    assert (tmp_path / "glove.vocab").read_text() == "the\nof\n"
    script = f"import safetensors.torch, torch\nprint({FROM_EXPORT})"
    assert run(sys.executable, "-c", script, cwd=tmp_path) == "Embedding(4, 2)\n"


MUTUAL_TLS = block("access.md", "embedserve --listen")


@isolated
def test_embedctl_reaches_a_server_with_mutual_tls(tmp_path):
    authority = Authority(tmp_path)
    authority.issue("server")
    authority.issue("me")
    serve, call = MUTUAL_TLS.replace("HOST", "localhost").splitlines()
    token = "export EMBEDSERVE_TOKEN=secret\n"
    server = Process(tmp_path, ["bash", "-c", f"{token}cd {tmp_path}; exec {BUILD}/bin/{serve}"])
    server.await_log("listening on")
    assert "uptime" in shell(token + call, tmp_path)


CLUSTER = block("cluster.md", "for port in")
# The servers start in the background, while a person types the next command.
PATIENTLY = """embedserve() { exec setpriv --pdeathsig=KILL embedserve "$@"; }
embedctl() {
  for port in 50051 50052 50053; do
    until command embedctl health --server=127.0.0.1:$port; do ((SECONDS < 300)); sleep 0.1; done
  done >/dev/null
  command embedctl "$@"
}
"""


class EtcdsOwnPort:
    def host(self):
        return "127.0.0.1:2379", ()


@needs("etcd")
@isolated
def test_three_servers_form_a_cluster(tmp_path):
    Etcd(tmp_path / "etcd", network=EtcdsOwnPort())
    described = shell(PATIENTLY + CLUSTER, tmp_path)
    assert all(f"127.0.0.1:{port}" in described for port in (50051, 50052, 50053))


SETTINGS = block("operations.md", "devices:")


def test_the_config_file_sets_up_a_server(tmp_path):
    (tmp_path / "e.yaml").write_text(SETTINGS)
    with Server(tmp_path, f"--config={tmp_path}/e.yaml") as server:
        tables = Service(server.address, token="new-token").call("ListTables").tables
    assert {table.definition.name for table in tables} == {"items", "users"}


LOG_LINE = block("monitoring.md", '{"time"')


def test_the_log_has_lines_like_the_one_shown(tmp_path):
    with Server(tmp_path, "--log_format=json") as server:
        Service(server.address).create(rows=1, dim=1)
        Service(server.address).clear()
    shown = json.loads(LOG_LINE)
    lines = map(json.loads, server.log().splitlines())
    [line] = [line for line in lines if line["message"] == shown["message"]]
    for each in line, shown:
        datetime.datetime.strptime(each.pop("time"), "%Y-%m-%dT%H:%M:%S.%fZ")
    assert line == shown


SCRAPE = block("monitoring.md", "rule_files:")


@needs("promtool")
def test_prometheus_takes_its_config(tmp_path):
    (tmp_path / "prometheus.yml").write_text(SCRAPE)
    shutil.copy(ROOT / "deploy/monitoring/alerts.yml", tmp_path)
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")


VALUES = block("deployment.md", "image:")


@needs("helm")
def test_the_chart_takes_the_values():
    manifests = run("helm", "template", ROOT / "deploy/helm", "--values=-", input=VALUES)
    assert manifests.count("\nkind: StatefulSet") == 2


INSTALL = block("client.md", "cmake --install")
PROJECT = block("client.md", "project(app")
CALLS = block("client.md", "#include")
ON_A_CLUSTER = block("client.md", "embedserve::Client")


@isolated
def test_a_project_uses_the_installed_library(tmp_path):
    include, _, body = CALLS.partition("\n")
    (tmp_path / "main.cc").write_text(f"""{include}
        absl::Status Calls(std::string token, std::vector<float> gradients) {{ {body} }}
        void OnlyCompiled() {{ {ON_A_CLUSTER} }}
        int main() {{ return Calls("secret", {{3, 3, 9, 9, 2, 2}}).raw_code(); }}""")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        + PROJECT.replace("target_link", "add_executable(app main.cc)\ntarget_link")
    )
    (tmp_path / "build").symlink_to(BUILD)
    shell(INSTALL + "cmake -B app -DCMAKE_PREFIX_PATH=$PWD/PREFIX; cmake --build app", tmp_path)
    with Server(tmp_path, f"--listen={DEFAULT}", env={"EMBEDSERVE_TOKEN": "secret"}):
        service = Service(DEFAULT, token="secret")
        service.create(values=[[5, 5]] * 4, optimizer={"sgd": {}, "learning_rate": 1})
        run(tmp_path / "app/app")
        assert service.lookup("t", [0, 3]).tolist() == [[4, 4], [3, 3]]
