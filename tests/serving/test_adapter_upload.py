import pickle

import pytest
import ray

from duologue.serving.adapter_upload import shipped
from duologue.store.adapter import WEIGHTS, Adapter


def test_adapters_travel_beside_the_arguments_for_as_long_as_they_are_hosted(ray_cluster):
    adapters = [Adapter(id, {WEIGHTS: id.encode() * 2**20}, 4, None, None) for id in "ab"]
    with shipped(adapters) as shipment:
        assert len(pickle.dumps(shipment)) < 500
        assert list(shipment.fetch()) == list(shipment.fetch()) == adapters
    with pytest.raises((ValueError, ray.exceptions.RayActorError)):
        list(shipment.fetch())
