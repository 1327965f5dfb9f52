from itertools import combinations, combinations_with_replacement

import pytest

from duologue.cluster.capacity import Gpu
from duologue.cluster.waves import Placement
from duologue.config.models import VllmModel
from duologue.config.services import LocalEmbedder
from duologue.errors import InputError


def placement(names, num_gpus, **others):
    models = {name: VllmModel(backend="vllm", model=name) for name in names}
    return Placement(models | others, [Gpu(None)] * num_gpus)


def waves(placed, needs, last=()):
    loaded, needs, last = frozenset(), list(map(set, needs)), list(map(set, last))
    while needs or last:
        loaded = placed.next_wave(loaded, needs, last)
        assert placed.fits(loaded)
        yield loaded
        needs = [need for need in needs if not need <= loaded]
        last = last if needs else [need for need in last if not need <= loaded]


@pytest.mark.parametrize(("num_models", "num_gpus"), [(3, 2), (6, 2), (6, 3), (6, 4), (12, 5)])
def test_all_pairs_meet_with_few_loads(num_models, num_gpus):
    names = "abcdefghijkl"[:num_models]
    every = list(waves(placement(names, num_gpus), combinations_with_replacement(names, 2)))
    assert all(any({*pair} <= wave for wave in every) for pair in combinations(names, 2))
    num_loads = sum(len(now - before) for before, now in zip([set(), *every], every, strict=False))
    # After the first wave, a load brings together at most num_gpus - 1 new pairs.
    new_pairs = (num_models * (num_models - 1) - num_gpus * (num_gpus - 1)) / 2
    assert num_loads <= 1.25 * (num_gpus + new_pairs / (num_gpus - 1))


def test_a_fixed_partner_and_the_embedder_stay_and_the_judge_comes_last():
    placed = placement("abcpj", 3, embedder=LocalEmbedder(device="gpu"))
    assert list(waves(placed, ["ap", "bp", "cp"], ["j"])) == [
        {"embedder", *names} for names in ("ap", "bp", "cp", "j")
    ]


def test_what_can_never_meet_is_refused_before_the_first_wave():
    with pytest.raises(InputError, match="at once: 1 x 1 GPU for a; 1 x 1 GPU for b"):
        placement("ab", 1).next_wave(frozenset(), ["a", "ab"], [])
    judge = VllmModel(backend="vllm", model="j", tensor_parallel_size=4)
    with pytest.raises(InputError, match="j: the cluster can never fit it"):
        placement("ab", 2, j=judge).next_wave(frozenset(), ["ab"], [])


def test_shares_of_a_gpu_are_placed_afresh_when_another_model_comes():
    placed = placement("ab", 2, h=VllmModel(backend="vllm", model="h", gpu_fraction=0.5))
    assert placed.to_unload(frozenset("ah"), frozenset("bh")) == {"a", "h"}
    assert placed.to_unload(frozenset("ah"), frozenset("h")) == {"a"}


def test_two_replicas_with_adapters_take_turns_on_the_one_node_that_is_large_enough():
    models = dict.fromkeys("ab", VllmModel(backend="vllm", model="m", tensor_parallel_size=2))
    gpus = [Gpu(None, node=node) for node in "0012"]
    assert list(waves(Placement(models, gpus), "ab")) == [{"a", "b"}]
    assert list(waves(Placement(models, gpus, {"a", "b"}), "ab")) == [{"a"}, {"b"}]
    with pytest.raises(InputError, match="needs all its GPUs on one node"):
        Placement(models, gpus, {"a", "b"}).next_wave(frozenset(), ["ab"], [])
