import re


def status(ctl, name):
    return re.search(rf"^{name} +(.*)$", ctl("status"), re.MULTILINE)[1]


def test_life_of_a_snapshot(ctl):
    assert ctl("snapshots") == "No snapshots.\n"
    ctl.service.create("t", [[1, 2]])
    assert "1 table," in ctl("snapshot", "s")
    ctl.service.upsert("t", [0], [[3, 4]])
    ctl.refuses("snapshot", "s", saying=["--overwrite"])
    assert re.search(r"\ns +\d{4}-\d\d-\d\d [\d:]+ UTC +1 +\d", ctl("snapshots"))

    epoch = int(status(ctl, "epoch"))
    ctl("restore", "s")
    assert ctl.service.scan().tolist() == [[1, 2]]
    assert int(status(ctl, "epoch")) > epoch

    ctl.service.upsert("t", [0], [[5, 6]])
    ctl("snapshot", "s", "--overwrite")
    ctl.service.clear()
    ctl("restore", "s")
    assert ctl.service.scan().tolist() == [[5, 6]]

    ctl("delete-snapshot", "s")
    assert ctl("snapshots") == "No snapshots.\n"
    ctl.refuses("restore", "s", saying=['"s"'])
    ctl.refuses("delete-snapshot", "s", saying=['"s"'])


def test_a_damaged_snapshot_is_marked(ctl, server):
    ctl("snapshot", "old")
    (path,) = (server.data_dir / "snapshots").iterdir()
    path.unlink()  # A checkpoint may be a link to the same file.
    path.write_bytes(b"not a snapshot")
    assert re.search(r"\nold +damaged\n", ctl("snapshots"))
    ctl("delete-snapshot", "old")


def test_status_shows_durability_and_the_log(ctl):
    assert status(ctl, "durability") == "fsync"
    ctl.service.create("t", [[1.0] * 1024] * 512)
    assert re.fullmatch(r"[\d.]+ MiB", status(ctl, "log"))
