"""Tokens and TLS."""

import pytest
from certificates import Authority
from servers import Server

import embedserve


def test_mutual_tls_and_a_role(tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue("both")
    flags = f"--tls_cert={cert}", f"--tls_key={key}", f"--tls_client_ca={authority.ca}"
    with Server(tmp_path, *flags, env={"EMBEDSERVE_WRITE_TOKENS": "writer"}) as server:
        tls = embedserve.Tls(authority.ca, cert, key)
        with embedserve.connect(server.address, token="writer", tls=tls) as client:
            table = client.create_table("t", 64, 4096, initializer=embedserve.Constant(2))
            assert (table.lookup(range(4096)) == 2).all()
            with pytest.raises(embedserve.PermissionDenied, match="role admin"):
                client.drop_table("t")
        for lacking in False, True, authority.ca, embedserve.Tls(cert=cert, key=key):
            with pytest.raises(embedserve.Unavailable):
                embedserve.connect(server.address, token="writer", tls=lacking)
        for wrong, reason in [
            (embedserve.Tls(cert=cert), "go together"),
            (embedserve.Tls(authority.ca, key, cert), "has no PEM certificate"),
            (tmp_path / "none", "must be the path"),
        ]:
            with pytest.raises(embedserve.InvalidArgument, match=reason):
                embedserve.connect(server.address, tls=wrong)


def test_a_local_server_ignores_the_variables_of_another(monkeypatch):
    monkeypatch.setenv("EMBEDSERVE_CONFIG", "/nowhere")
    with embedserve.local_server(devices="cpu") as client:
        assert client.status()["role"] == "admin"
