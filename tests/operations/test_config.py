"""Settings from variables and from a file, and the log's formats."""

import json
import os
import re
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from servers import BUILD, Server
from stock_client import Service, refused
from watching import refusal

DOCS = Path(__file__).parents[2] / "docs"
FILE = """\
# A comment, and a blank line.

devices: [cpu, cpu]
durability: process
read_tokens:
  - secret-1
  - secret-2
token: secret-3
tables:
  - name: items
    dim: 2
    rows: 010
    dtype: float16
    paddingIdx: -1
    initializer: {constant: {value: 0.5}}
    optimizer:
      learning_rate: 1e-1
      sgd:
  - {name: "007", dim: 3, max_rows: 9, evict: true, seed: 18446744073709551615}
"""


def config(folder, text, encoding="utf-8"):
    (folder / "e.yaml").write_bytes(text.encode(encoding))
    return f"--config={folder}/e.yaml"


@pytest.mark.parametrize(
    ("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_a_file_sets_flags_and_declares_tables(tmp_path, line_end, encoding):
    with Server(tmp_path, config(tmp_path, FILE.replace("\n", line_end), encoding)) as server:
        service = Service(server.address, token="secret-2")
        status = service.call("GetStatus")
        assert (len(status.shards), status.durability) == (2, "process")
        assert service.lookup("items", [8, 9]).tolist() == [[0.5, 0.5], [0, 0]]
        items, hashed = service.info("items").definition, service.info("007").definition
        assert (items.dtype, items.optimizer.learning_rate) == (2, 0.1)
        assert (hashed.max_rows, hashed.evict, hashed.seed) == (9, True, 2**64 - 1)


def test_the_manuals_file_works(tmp_path):
    text = re.search(r"(?s)```yaml\n(.*?)```", (DOCS / "operations.md").read_text())[1]
    with Server(tmp_path, config(tmp_path, text)) as server:
        tables = Service(server.address, token="new-token").call("ListTables").tables
        assert [table.definition.name for table in tables] == ["items", "users"]


def test_a_declared_table_keeps_its_rows_and_cannot_be_redefined(tmp_path):
    with Server(tmp_path, config(tmp_path, FILE)) as server:
        Service(server.address, token="secret-3").upsert("items", [0], [[1, 2]])
    log = refusal(tmp_path, config(tmp_path, FILE.replace("dim: 2", "dim: 4")))
    assert re.search(r"e\.yaml:10: .*items.*dim", log)
    with Server(tmp_path, config(tmp_path, FILE)) as server:
        assert Service(server.address, token="secret-1").lookup("items", [0]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("flags", "variable", "expected"),
    [
        ([], "", "process"),
        ([], "snapshot\n", "snapshot"),
        (["--durability=fsync"], "snapshot", "fsync"),
    ],
)
def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, flags, variable, expected):
    config(tmp_path, "durability: process")
    env = {"EMBEDSERVE_CONFIG": f"{tmp_path}/e.yaml", "EMBEDSERVE_DURABILITY": variable}
    with Server(tmp_path, *flags, env=env) as server:
        assert Service(server.address).call("GetStatus").durability == expected


@pytest.mark.parametrize("text", ["", "# Nothing yet.\n", "---\n", "tables:\n"])
def test_an_empty_file_changes_nothing(tmp_path, text):
    with Server(tmp_path, config(tmp_path, text)) as server:
        assert not Service(server.address).call("ListTables").tables


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("grace: 1s\nthread: 2", "e.yaml:2: thread is no setting"),
        ("flagfile: x", "e.yaml:1: flagfile is no setting"),
        ("grace: 1s\n\nthreads: many", "e.yaml:3: threads: Illegal value 'many'"),
        ("\nthreads: -1", "--threads must be 0 to 4096 (from {}/e.yaml:2: threads)"),
        ("token: secret\ntoken: secret", "e.yaml:2: token is given twice"),
        ("token: ${secret}", "e.yaml:1: variables are not expanded here; set EMBEDSERVE_TOKEN"),
        ("token: [secret, secret2]", "e.yaml:1: token takes one value"),
        ("data_dir: [a, b]", "e.yaml:1: data_dir takes one value"),
        ("grace: 8", "a time has a unit"),
        ("grace: -1s", "--grace must be at least 0 (from"),
        ("checkpoint_interval: 0", "--checkpoint_interval must be at least 1ms"),
        ("tables:\n\t- name: t", "cannot be indented with tabs"),
        ("tables:\n- rows: 1e6", 'rows cannot be "1e6", but must be a whole number'),
        ("token:", "e.yaml:1: token needs a value"),
        ("token: {secret: secret}", "e.yaml:1: token needs a value"),
        ("token:secret", 'e.yaml:1: the file must be lines of "key: value"'),
        ("grace: 1s\ntoken:secret", "e.yaml:2: a colon needs a space"),
        ("token: *secret", "e.yaml:1: this is not YAML"),
        ("grace: 1s\nread_tokens: [secret", "this is not YAML"),
        ("grace: 1s\n---\ntoken: secret", "e.yaml:3: a second document"),
        ("tables: {name: t}", "e.yaml:1: tables must be a list"),
        ("tables:\n- name: t\n  dims: 2", "e.yaml:3: a table has no option dims"),
        ("tables:\n- name: t\n  dim: 2.5", 'e.yaml:3: dim cannot be "2.5"'),
        ("tables:\n- name: t\n  dtype: half", 'e.yaml:3: dtype cannot be "half"'),
        ("tables:\n- name: t\n  optimizer: sgd", "e.yaml:3: optimizer must be lines of"),
        ("tables:\n- optimizer: {sgd: , adam: }", "e.yaml:2: adam is a second kind of optimizer"),
        ("tables:\n- {name: t, dim: 0}", 'e.yaml:2: table "t": dim is 0'),
        ("tables:\n- {name: t, dim: 1}\n- {name: t, dim: 1}", "e.yaml:3: t is declared twice"),
    ],
)
def test_an_error_names_its_line_and_key_and_no_secret(tmp_path, text, reason):
    log = refusal(tmp_path, config(tmp_path, text))
    assert reason.format(tmp_path) in log
    assert "secret" not in log.replace(str(tmp_path), "")
    assert not (tmp_path / "data").exists()


def test_other_sources_are_named_too(tmp_path):
    assert f"cannot read {tmp_path}/none" in refusal(tmp_path, f"--config={tmp_path}/none")
    assert "Is a directory" in refusal(tmp_path, f"--config={tmp_path}")
    assert "EMBEDSERVE_GRACE: Illegal" in refusal(tmp_path, env={"EMBEDSERVE_GRACE": "long"})
    assert "(from EMBEDSERVE_THREADS)" in refusal(tmp_path, env={"EMBEDSERVE_THREADS": "-1"})
    assert "(from" not in refusal(tmp_path, "--threads=-2", env={"EMBEDSERVE_THREADS": "1"})
    assert "nothing has expanded" in refusal(tmp_path, "--data_dir=~/x")
    assert "_READ_TOKENS is" in refusal(tmp_path, env={"EMBEDSERVE_READ_TOKEN": "secret"})
    assert "--log_level must be" in refusal(tmp_path, "--log_level=loud")
    assert "--log_format must be" in refusal(tmp_path, "--log_format=xml")


def test_every_setting_is_in_the_manual_and_help_shows_no_secret():
    command = [BUILD / "bin/embedserve", "--help"]
    env = os.environ | {"EMBEDSERVE_TOKEN": "hush"}
    text = subprocess.run(command, env=env, capture_output=True, text=True, check=False).stdout
    assert "hush" not in text
    flags = re.findall(r"(?m)^    --(\w+) \(", text)
    assert {"listen", "tls_cert", "log_format", "config"} <= set(flags)
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    assert [f for f in flags if f"--{f}" not in manual and f"_{f.upper()}`" not in manual] == []


def entries(log):
    return [json.loads(line) for line in log.split("\n")[:-1]]


def test_a_json_log_is_json_whoever_writes_whatever(tmp_path):
    folder = (
        os.fsencode(tmp_path)
        + '/"\\\n\t\x01\x7f\u2028\U0001f600'.encode()
        + b"\xff\xc0\x80\xed\xa0\x80\xe2"
    )
    with Server(tmp_path, "--log_format=json", b"--data_dir=" + folder) as server:
        # Protobuf complains of a name that is not UTF-8.
        get = Service(server.address).channel.unary_unary(
            "/embedserve.v1.EmbeddingService/GetTable"
        )
        with refused("not a valid"):
            get(b"\x0a\x01\xff")
        # gRPC complains of a port that is taken.
        second = refusal(tmp_path / "second", "--log_format=json", f"--listen={server.address}")
    log = entries(server.log())
    assert any('/"\\\n\t\x01\x7f\u2028\U0001f600\ufffd' in entry["message"] for entry in log)
    assert any("UTF-8" in entry["message"] for entry in log)
    assert all(datetime.fromisoformat(entry["time"]).tzinfo for entry in log)
    assert [entry["level"] for entry in entries(second)][-2:] == ["warning", "error"]


def test_the_level_and_format_hold_for_an_error_in_the_settings(tmp_path):
    env = {"EMBEDSERVE_LOG_FORMAT": "json", "EMBEDSERVE_LOG_LEVEL": "error"}
    for flag in config(tmp_path, "thread: 2"), "--metrics_listen=0", "--host_mib=-1":
        assert [entry["level"] for entry in entries(refusal(tmp_path, flag, env=env))] == ["error"]
    assert len(entries(refusal(tmp_path, "--data_dir=/dev/null/data", env=env))) == 1
