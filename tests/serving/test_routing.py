import random
from collections import Counter
from dataclasses import dataclass

import pytest

from duologue.serving import routing
from duologue.serving.routing import Pinned, Router, Share, Shares

EVERY_REPLICA = Share()


@dataclass(eq=False)
class Target:
    name: str
    num_open: int = 0
    num_open_elsewhere: int | None = None
    is_reachable: bool = True
    max_ongoing_requests: float = 10


def targets(count):
    return [Target(f"r{index:03}") for index in range(count)]


def router_of(replicas, share=EVERY_REPLICA):
    router = Router()
    router.update(replicas, share)
    return router


def test_keys_take_turns_on_idle_replicas_and_stay():
    router = router_of(targets(3))
    homes = [router.choose(f"e{index}") for index in range(9)]
    assert list(Counter(homes).values()) == [3, 3, 3]
    assert [router.choose(f"e{index}") for index in range(9)] == homes


def test_a_replica_whose_episodes_are_between_calls_gets_no_more_than_its_share():
    router = router_of(replicas := targets(3))
    for index in range(9):
        router.choose(f"early{index}").num_open += 1
    replicas[0].num_open = 0
    assert {router.choose(f"late{index}") for index in range(3)} == set(replicas)


def test_a_call_spills_only_from_a_long_queue_to_a_much_emptier_replica():
    router = router_of(replicas := targets(2))
    home = router.choose("e")
    (other,) = set(replicas) - {home}
    for loads, wanted in [((14, 0), home), ((16, 8), home), ((15, 7), other)]:
        home.num_open, other.num_open = loads
        assert router.choose("e") is wanted
    home.num_open = 9
    assert router.choose("e") is home


def test_a_lost_replica_moves_only_its_own_keys_and_a_new_one_gets_new_keys():
    router = router_of(replicas := targets(3))
    homes = {key: router.choose(key) for key in "abcdef"}
    replicas[0].is_reachable = False
    router.update(replicas, EVERY_REPLICA)
    for key, home in homes.items():
        assert (router.choose(key) is home) == home.is_reachable
    replicas[1].num_open = replicas[2].num_open = 1
    router.update([*replicas, added := Target("added")], EVERY_REPLICA)
    assert router.choose("g") is router.choose(None) is added


def test_all_callers_agree_on_a_pinned_key_whatever_their_shares_and_the_load():
    replicas = targets(20)
    one, other = router_of(replicas, Share(0, 0.1)), router_of(replicas[::-1], Share(0.5, 0.6))
    owner = one.choose(Pinned("folder"))
    owner.num_open = 1000
    assert other.choose(Pinned("folder")) is owner
    owner.is_reachable = False
    assert one.choose(Pinned("folder")) is None
    assert len({one.choose(Pinned(str(index))) for index in range(50)}) > 10


def test_old_keys_and_silent_callers_are_forgotten(monkeypatch):
    monkeypatch.setattr(routing, "MAX_KEYS", 5)
    router = router_of(targets(2))
    for index in range(100):
        router.choose(str(index))
    assert len(router._homes) == 5
    shares = Shares()
    shares.report("a", 30)
    shares.report("b", 10)
    assert (shares.of("a"), shares.of("b")) == (Share(0, 0.75, 40), Share(0.75, 1, 40))
    shares._reported_at["a"] -= 2 * routing.REPORT_EXPIRY_S
    shares.report("b", 10)
    assert shares.of("b") == Share(0, 1, 10)


def test_what_a_replica_tells_of_other_callers_counts_towards_its_load():
    router = router_of(replicas := targets(2))
    replicas[0].num_open_elsewhere, replicas[1].num_open = 5, 4
    assert router.choose(None) is router.choose("a") is replicas[1]


@pytest.mark.parametrize(("num_callers", "num_replicas"), [(128, 512), (5, 64), (16, 6)])
def test_unequal_callers_each_use_few_replicas_and_load_them_evenly(num_callers, num_replicas):
    rng, shares, placed = random.Random(0), Shares(), Counter()
    loads = {f"c{index}": rng.choice([20, 180, 200, 220]) for index in range(num_callers)}
    for caller, load in loads.items():
        shares.report(caller, load)
    mean = sum(loads.values()) / num_replicas
    for caller, load in loads.items():
        # As at the start of a job, when no replica has told its load yet.
        router = router_of(replicas := targets(num_replicas), shares.of(caller))
        for episode in range(load):
            router.choose(str(episode)).num_open += 1
        used = {one.name: one.num_open for one in replicas if one.num_open}
        assert len(used) <= load / mean + 2
        placed.update(used)
    assert len(placed) == num_replicas
    assert all(abs(count - mean) <= 3 for count in placed.values())
