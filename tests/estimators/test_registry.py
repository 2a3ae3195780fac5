import numpy as np
import pytest

import streamer
from streamer.estimators.registry import PROFILES, create_profile

SAMPLES = np.array([1.0, 2.0, 6.0, np.nan, 7.0])


@pytest.mark.parametrize("name", PROFILES)
def test_profile_is_registered_under_its_own_name(name):
    assert create_profile(name, {"rate": 8000}).name == name


def test_new_profile_needs_one_module_and_one_registry_entry(monkeypatch):
    monkeypatch.setitem(PROFILES, "mean", "tests.estimators.toy_profile:Mean")
    offline_result = streamer.fill(SAMPLES, profile="mean")
    assert offline_result.values.tolist() == [1, 2, 6, 4, 7] and offline_result.flags.tolist() == [0, 0, 0, 1, 0]
    assert dict(offline_result.diagnostics)["profile"] == "mean"

    reconstructor = streamer.Reconstructor("mean")
    assert [reconstructor.process([sample]).values[0] for sample in SAMPLES] == [1, 2, 6, 3, 7]
