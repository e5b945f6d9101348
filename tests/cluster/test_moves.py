"""Which cells move when servers come and go."""

from collections import Counter

from clusters import Cluster


def test_only_the_copies_that_must_move_do(tmp_path):
    with Cluster(tmp_path, "--cells=12", "--replicas=2") as cluster:

        def copies():
            """They are even, and so are the primaries among them."""
            cluster.settle()
            for roles in ["primary"], ["primary", "backup"]:
                held = cluster.holders(*roles)
                assert Counter(cell for cell, _ in held) == dict.fromkeys(range(12), len(roles))
                assert len(set(Counter(server for _, server in held).values())) == 1
            return held

        three = copies()
        joins = cluster.add()
        four = copies()
        assert [server for _, server in four - three] == [joins] * 6

        leaves = cluster.servers[0]
        cluster.drain(leaves)
        drained = copies()
        assert [server for _, server in four - drained] == [leaves] * 6

        cluster.drain(leaves, undo=True)
        back = copies()
        assert [server for _, server in back - drained] == [leaves] * 6

        leaves.stop()
        leaves.start()
        assert copies() == back
