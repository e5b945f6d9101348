"""Snapshots of a cluster."""

from clusters import Cluster
from load import Load, Stock
from sums import CELLS, TABLES, TRAINERS, Sums, count_pushes

FLAGS = f"--cells={CELLS}", "--replicas=2"


def test_a_snapshot_under_spanning_writes_is_one_cut(tmp_path):
    with Cluster(tmp_path, *FLAGS) as cluster:
        service, bounds = cluster.service(), {}
        with Load([server.address for server in cluster.servers], rest=0) as load:
            for name in "abcd":
                load.await_progress()
                before = [*load.sums.pushes, load.steps.taken]
                service.call("CreateSnapshot", name=name)
                bounds[name] = before, [*load.sums.pushes, load.steps.taken]
        load.verify(service, tmp_path)

        for name, (before, after) in bounds.items():
            service.call("RestoreSnapshot", name=name)
            pushes = count_pushes(service)
            assert {service.info(table).step for table in TABLES} == {sum(pushes)}
            load.steps.taken = service.info("adam_split").step
            load.steps.verify(service, tmp_path / name)
            for least, held, acked in zip(before, [*pushes, load.steps.taken], after, strict=True):
                assert least <= held <= acked + 1


def test_a_restore_after_a_failover_and_after_resharding(tmp_path):
    with Cluster(tmp_path, *FLAGS) as cluster:
        stays, returns, leaves = cluster.servers
        service, stock = cluster.service(stays), Stock([stays.address])
        sums = Sums(service)
        for trainer in range(TRAINERS):
            sums.train(trainer, stock.push)
        service.call("CreateSnapshot", name="s")

        def change_and_restore():
            sums.train(0, stock.push)
            service.create("later", rows=10, dim=1, partitions=CELLS)
            service.call("RestoreSnapshot", name="s")
            assert count_pushes(service) == [1] * TRAINERS
            assert len(service.call("ListTables").tables) == len(TABLES)

        returns.kill()
        cluster.await_served()
        change_and_restore()
        returns.start()
        cluster.settle()
        assert count_pushes(service) == [1] * TRAINERS

        # The snapshot must reach a server that was not there when it was taken.
        joins = cluster.add()
        for server in leaves, returns:
            cluster.drain(server)
            server.stop()
        service, stock = cluster.service(joins), Stock([joins.address])
        stays.stop()
        change_and_restore()
