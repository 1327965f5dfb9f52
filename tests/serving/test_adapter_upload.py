import pickle

import pytest
import ray

from duologue.serving.adapter_upload import uploaded_adapters
from duologue.store.adapter import WEIGHTS, Adapter


def test_adapters_travel_beside_the_arguments_for_as_long_as_they_are_hosted(ray_cluster):
    adapters = [Adapter(id, {WEIGHTS: id.encode() * 2**20}, 4, None, None) for id in "ab"]
    with uploaded_adapters(adapters) as upload:
        assert len(pickle.dumps(upload)) < 500
        assert list(upload.fetch()) == list(upload.fetch()) == adapters
    with pytest.raises((ValueError, ray.exceptions.RayActorError)):
        list(upload.fetch())
