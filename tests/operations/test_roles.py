"""Tokens, their roles, and what a name can reach."""

import grpc
import pytest
from servers import Server
from stock_client import _PATHS, Service, batch, feature, floats, message, refused
from watching import WITH_METRICS, refusal, scrape

TOKENS = {
    "EMBEDSERVE_TOKEN": "secret-a1",
    "EMBEDSERVE_ADMIN_TOKENS": "secret-a2",
    "EMBEDSERVE_WRITE_TOKENS": "secret-w1, secret-w2,",
    "EMBEDSERVE_READ_TOKENS": "secret-r1\r\nsecret-r2\r\n",
}
READ = {"GetTable", "ListTables", "GetStatus", "Scan", "Lookup", "Sample", "BatchSample"}
READ |= {"ListSnapshots", "Exchange"}
WRITE = READ | {"CreateTable", "Upsert", "BatchUpsert", "Erase", "SetSamplingWeights", "Push"}
WRITE |= {"CommitStep", "MeasureStep"}
ADMIN = {name for name, path in _PATHS.items() if "EmbeddingService" in path}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("roles"), *WITH_METRICS, env=TOKENS) as server:
        admin = Service(server.address, token="secret-a1")
        admin.create(values=[[1, 2]], optimizer={"sgd": {}, "learning_rate": 1})
        yield server
        assert "secret" not in server.log() + scrape(server)


def outcome(service, name):
    """Of a call with an empty request."""
    try:
        list(service.channel.unary_stream(_PATHS[name])(b"", 60, service.metadata))
    except grpc.RpcError as error:
        assert "secret" not in error.details()
        return error.code().name
    return "OK"


@pytest.mark.parametrize(("role", "allowed"), [("r", READ), ("w", WRITE), ("a", ADMIN)])
@pytest.mark.parametrize("number", [1, 2])
def test_a_role_opens_its_methods_and_no_others(server, role, number, allowed):
    service = Service(server.address, token=f"secret-{role}{number}")
    assert service.call("GetStatus").role[0] == role
    outcomes = {name: outcome(service, name) for name in ADMIN}
    assert {name for name in ADMIN if outcomes[name] != "PERMISSION_DENIED"} == allowed
    assert "UNAUTHENTICATED" not in outcomes.values()


@pytest.mark.parametrize("token", [None, "secret-r3", "secret-r", "secret-w1, secret-w2", ","])
def test_another_token_opens_nothing(server, token):
    service = Service(server.address, token=token)
    assert {outcome(service, name) for name in ADMIN} == {"UNAUTHENTICATED"}


def test_a_stream_asks_for_the_role_of_each_message(server):
    reader = Service(server.address, token="secret-r1")
    row = batch([feature("t")], [0])
    requests = [{"lookup": {"batch": row}}, {"push": {"batch": row, "gradients": floats([1, 1])}}]
    replies = reader.method("Exchange", "stream_stream")(
        (message("ExchangeRequest", **each) for each in requests), 60, reader.metadata
    )
    assert next(replies).lookup.values.floats == [1, 2]
    with refused("the role write, and yours has read", code="PERMISSION_DENIED"):
        next(replies)
    assert reader.lookup("t", [0]).tolist() == [[1, 2]]


def test_lesser_tokens_close_a_loopback_server_and_it_makes_one_for_its_admin(tmp_path):
    with Server(tmp_path, "--insecure", env={"EMBEDSERVE_READ_TOKENS": "secret"}) as server:
        assert outcome(Service(server.address), "ListTables") == "UNAUTHENTICATED"
        token = (server.data_dir / "token").read_text().strip()
        assert outcome(Service(server.address, token=token), "DropTable") == "NOT_FOUND"
        assert token not in server.log()


@pytest.mark.parametrize(
    ("flags", "env", "reason"),
    [
        (["--token=secret"], {}, "set EMBEDSERVE_TOKEN instead of --token"),
        (["--read_tokens", "secret"], {}, "set EMBEDSERVE_READ_TOKENS instead"),
        ([], {"EMBEDSERVE_WRITE_TOKENS": "secret\u00e9"}, "(from EMBEDSERVE_WRITE_TOKENS)"),
        (
            [],
            {"EMBEDSERVE_TOKEN": "secret", "EMBEDSERVE_READ_TOKENS": "secret"},
            "both the roles admin and read",
        ),
    ],
)
def test_a_bad_token_is_refused_and_not_shown(tmp_path, flags, env, reason):
    log = refusal(tmp_path, *flags, env=env)
    assert reason in log
    assert "secret" not in log


def test_a_name_reaches_no_other_path_no_log_line_and_no_label(tmp_path):
    def files():
        return {*tmp_path.iterdir(), *(tmp_path / "data/snapshots").iterdir()}

    outside = tmp_path / "outside"
    names = ["../../outside", str(outside), "..", ".", "a/b", "a\\b", "a\0b", "", "x" * 201]
    names += ["a\nforged", 'a"} forged', "\x1b[2Jforged", "forg\u00e9d"]
    with Server(tmp_path, *WITH_METRICS) as server:
        service = Service(server.address)
        service.create(values=[[1, 2]])
        service.call("CreateSnapshot", name="good")
        [good] = (server.data_dir / "snapshots").iterdir()
        outside.with_suffix(good.suffix).write_bytes(good.read_bytes())
        before = files()
        for name in names:
            for method, fields in [
                ("CreateSnapshot", {"name": name, "overwrite": True}),
                ("RestoreSnapshot", {"name": name}),
                ("DeleteSnapshot", {"name": name}),
                ("CreateTable", {"table": {"name": name, "dim": 1}}),
                ("QuantizeTable", {"table": "t", "into": name, "dtype": "DTYPE_INT8"}),
            ]:
                with refused("name"):
                    service.call(method, **fields)
            with refused(code="NOT_FOUND"):
                service.call("DropTable", table=name)
        assert files() == before
        assert "forg" not in server.log() + scrape(server)
