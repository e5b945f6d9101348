"""TLS and mutual TLS."""

import subprocess

import grpc
import pytest
from certificates import Authority
from servers import Server, wait_until
from watching import refusal


def answers(server, ca=None, identity=None):
    """Whether a new connection can make a call. Without `ca` it is plain."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if ca:
        cert, key = (file.read_bytes() for file in identity) if identity else (None, None)
        credentials = grpc.ssl_channel_credentials(ca.read_bytes(), key, cert)
        channel = grpc.secure_channel(server.address, credentials, options)
    else:
        channel = grpc.insecure_channel(server.address, options)
    with channel:
        call = channel.unary_unary("/embedserve.v1.EmbeddingService/ListTables").future(b"", 60)
        assert call.code().name in ("OK", "UNAVAILABLE")
        return call.code().name == "OK"


def serving(cert, key):
    return "--devices=cpu", f"--tls_cert={cert}", f"--tls_key={key}"


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path, "ours")


@pytest.fixture
def theirs(tmp_path):
    return Authority(tmp_path, "theirs")


def test_a_server_with_a_certificate_speaks_only_tls(tmp_path, ours, theirs):
    with Server(tmp_path, *serving(*ours.issue("server"))) as server:
        assert answers(server, ours.ca)
        assert not answers(server, theirs.ca)
        assert not answers(server)


def test_mutual_tls_lets_in_only_what_its_authority_has_signed(tmp_path, ours, theirs):
    with Server(tmp_path, *serving(*ours.issue("server")), f"--tls_client_ca={ours.ca}") as server:
        assert answers(server, ours.ca, ours.issue("friend"))
        assert not answers(server, ours.ca, theirs.issue("stranger"))
        assert not answers(server, ours.ca)


def test_new_files_count_without_a_restart_even_if_they_come_one_by_one(tmp_path, ours, theirs):
    cert, key = ours.issue("server")
    callers = tmp_path / "callers.pem"
    callers.write_bytes(ours.ca.read_bytes())
    old, new = ours.issue("old"), theirs.issue("new")
    with Server(tmp_path, *serving(cert, key), f"--tls_client_ca={callers}") as server:
        assert answers(server, ours.ca, old)
        next_cert, next_key = theirs.issue("next")
        next_cert.replace(cert)
        server.await_log("(?i)key")  # It has seen a certificate without its key.
        next_key.replace(key)
        wait_until(lambda: answers(server, theirs.ca, old))
        callers.write_bytes(theirs.ca.read_bytes())
        wait_until(lambda: answers(server, theirs.ca, new))
        assert not answers(server, theirs.ca, old)


def test_files_saved_on_windows_work(tmp_path, ours):
    files = ours.issue("server")
    for file in files:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    with Server(tmp_path, *serving(*files)) as server:
        assert answers(server, ours.ca)


def test_files_that_cannot_work_stop_the_start(tmp_path, ours):
    cert, key = ours.issue("server")
    locked = tmp_path / "locked.key"
    lock = ["openssl", "pkey", "-in", key, "-out", locked, "-aes256", "-passout", "pass:word"]
    subprocess.run(lock, check=True)
    expired = tmp_path / "expired.pem"
    expire = ["openssl", "x509", "-in", cert, "-signkey", key, "-days", "0", "-out", expired]
    subprocess.run(expire, check=True)
    for flags, reason in [
        ([f"--tls_cert={cert}"], "needs both --tls_cert and --tls_key"),
        ([f"--tls_client_ca={ours.ca}"], "needs both --tls_cert and --tls_key"),
        (serving(cert, tmp_path / "none"), f"cannot read {tmp_path}/none"),
        (serving(key, key), f"{key} is not a PEM certificate"),
        (serving(expired, key), f"{expired} has expired"),
        (serving(cert, locked), f"{locked} is not a PEM private key without a password"),
        (serving(cert, ours.issue("other")[1]), "other.key is not the key of"),
        ([*serving(cert, key), f"--tls_client_ca={key}"], f"--tls_client_ca: {key} has no PEM"),
        ([*serving(cert, key), f"--tls_client_ca={tmp_path}"], "has no PEM"),
        ([*serving(cert, key), f"--tls_ca={key}"], f"--tls_ca: {key} has no PEM"),
    ]:
        assert reason in refusal(tmp_path, *flags)
