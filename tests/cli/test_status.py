import json

import pytest
from certificates import Authority
from conftest import Embedctl
from servers import Server


def test_status_starts_with_the_state(ctl):
    assert ctl("status").splitlines()[0].split() == ["state", "serving"]


def test_json_has_every_field(ctl):
    assert json.loads(ctl("tables", "--json")) == {"tables": []}
    ctl.service.create("t", rows=1000, dim=2)
    (table,) = json.loads(ctl("tables", "--json"))["tables"]
    assert (table["definition"]["name"], table["step"]) == ("t", "0")
    status = json.loads(ctl("status", "--json"))
    assert (status["tables"], status["write_failure"], status["clustered"]) == ("1", "", False)
    assert sum(int(shard["table_bytes"]) for shard in status["shards"]) == 8000
    ctl.refuses("snapshots", "--json", saying=["does not take --json"], code=2)


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(tmp_path, mutual):
    ours, other = Authority(tmp_path), Authority(tmp_path, "other")
    cert, key = ours.issue("server")
    flags = [f"--tls_cert={cert}", f"--tls_key={key}", *[f"--tls_client_ca={ours.ca}"] * mutual]
    with Server(tmp_path, "--devices=cpu", *flags) as server:
        ctl = Embedctl(server.address)
        cert, key = ours.issue("client")
        ours.ca.write_bytes(b"\xef\xbb\xbf" + ours.ca.read_bytes().replace(b"\n", b"\r\n"))
        trust, identity = f"--tls_ca={ours.ca}", [f"--tls_cert={cert}", f"--tls_key={key}"]
        assert ctl("tables", trust, *identity * mutual) == "No tables.\n"
        assert "give --tls" in ctl.run("tables", code=1).stderr
        for untrusting in "--tls", f"--tls_ca={other.ca}":
            assert "Give --tls_ca" in ctl.run("tables", untrusting, code=1).stderr
        if mutual:
            assert "give --tls_cert" in ctl.run("tables", trust, code=1).stderr
            strange_cert, strange_key = other.issue("stranger")
            for shown, hint in (strange_cert, "not trust"), (cert, "belongs to"):
                identity = [f"--tls_cert={shown}", f"--tls_key={strange_key}"]
                assert hint in ctl.run("tables", trust, *identity, code=1).stderr


def test_tls_files_that_cannot_work_are_named(ctl, tmp_path):
    cert, key = Authority(tmp_path).issue("client")
    (tmp_path / "empty").touch()
    ctl.refuses("tables", "--tls_ca=empty", saying=["--tls_ca=empty", "no CERTIFICATE"])
    ctl.refuses("tables", "--tls_ca=absent", saying=["--tls_ca=absent", "No such file"])
    ctl.refuses("tables", f"--tls_key={key}", saying=["go together"])
    ctl.refuses("tables", f"--tls_cert={cert}", f"--tls_key={cert}", saying=["no PRIVATE KEY"])
    ctl.refuses("tables", f"--tls_ca={cert}", saying=["does not use TLS"])
