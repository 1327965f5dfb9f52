import random
from collections import Counter
from dataclasses import dataclass

from duologue.serving import routing
from duologue.serving.routing import Pinned, Router, Share, Shares

EVERY_REPLICA = Share()


@dataclass(eq=False)
class Target:
    name: str
    load: int = 0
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


def test_a_key_moves_only_from_a_full_replica_to_a_much_emptier_one():
    router = router_of(replicas := targets(2))
    home = router.choose("e")
    (other,) = set(replicas) - {home}
    for loads, wanted in [((9, 0), home), ((10, 5), home), ((10, 4), other)]:
        home.load, other.load = loads
        assert router.choose("e") is wanted
    home.load = 0
    assert router.choose("e") is other


def test_a_lost_replica_moves_only_its_own_keys_and_a_new_one_gets_new_keys():
    router = router_of(replicas := targets(3))
    homes = {key: router.choose(key) for key in "abcdef"}
    replicas[0].is_reachable = False
    router.update(replicas, EVERY_REPLICA)
    for key, home in homes.items():
        assert (router.choose(key) is home) == home.is_reachable
    replicas[1].load = replicas[2].load = 1
    router.update([*replicas, added := Target("added")], EVERY_REPLICA)
    assert router.choose("g") is router.choose(None) is added


def test_all_callers_agree_on_a_pinned_key_whatever_their_shares_and_the_load():
    replicas = targets(20)
    one, other = router_of(replicas, Share(0, 0.1)), router_of(replicas[::-1], Share(0.5, 0.6))
    owner = one.choose(Pinned("folder"))
    owner.load = 1000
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
    assert (shares.of("a"), shares.of("b")) == (Share(0, 0.75), Share(0.75, 1))
    shares._reported_at["a"] -= 2 * routing.REPORT_EXPIRY_S
    shares.report("b", 10)
    assert shares.of("b") == EVERY_REPLICA


def test_128_unequal_callers_each_use_few_of_512_replicas_and_load_them_evenly():
    rng, replicas, shares = random.Random(0), targets(512), Shares()
    loads = {f"c{index}": rng.choice([20, 200, 200, 200]) for index in range(128)}
    for caller, load in loads.items():
        shares.report(caller, load)
    routers = {caller: router_of(replicas, shares.of(caller)) for caller in loads}
    episodes = [caller for caller, load in loads.items() for _ in range(load)]
    rng.shuffle(episodes)
    used = {caller: set() for caller in loads}
    for number, caller in enumerate(episodes):
        replica = routers[caller].choose(str(number))
        replica.load += 1
        used[caller].add(replica)
    assert max(map(len, used.values())) <= 11
    mean = len(episodes) / len(replicas)
    assert all(abs(one.load - mean) < 0.15 * mean for one in replicas)
