from dataclasses import dataclass

import numpy as np
import pytest

import streamer
from streamer import Flag
from streamer.estimators.registry import PROFILES
from streamer.profile import Estimate, Profile


@dataclass(frozen=True, kw_only=True)
class Constant(Profile):
    """Fills every gap with `value`."""

    value: float = 0.0

    def estimate_missing(self, samples, fill_mask, positions):
        samples[fill_mask] = self.value
        return Estimate(samples, np.ones(samples.shape))

    def create_online_estimator(self, channel_count):
        return self

    def push_frames(self, frames, positions):
        pass

    def pull_estimate(self, frame_count, fill_mask):
        return None if fill_mask is None else self.estimate_missing(np.zeros(fill_mask.shape), fill_mask, None)


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(("value", "expected_flag"), [(2.5, Flag.FILLED), (40, Flag.UNFILLED), (-1e200, Flag.UNFILLED)])
def test_fill_far_outside_range_of_its_neighbours_is_unfilled(monkeypatch, value, expected_flag, is_live):
    monkeypatch.setitem(PROFILES, "constant", f"{__name__}:Constant")
    samples = np.sin(np.arange(9000) / 9)
    samples[:100] *= 1000  # too far from the gap to be its neighbours
    samples[8000] = np.nan
    if is_live:
        result = streamer.Reconstructor("constant", value=value).process(samples)
    else:
        result = streamer.fill(samples, profile="constant", value=value)
    assert result.flags[8000] == expected_flag
    assert any("far outside" in note for note in result.diagnostics["notes"]) == (expected_flag == Flag.UNFILLED)


def test_paper_profile_never_outputs_diverged_fill():
    samples = 3e11 * (np.sin(np.arange(400) / 5) + np.random.default_rng(2).normal(0, 0.01, 400))
    samples[np.arange(400) % 13 > 9] = np.nan
    assert np.nanmax(np.abs(streamer.fill(samples, profile="paper", mosaic=12).values)) < 2e12
