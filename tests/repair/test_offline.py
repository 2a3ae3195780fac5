"""The invariants of `fill`, for every profile."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Flag, InputError, fill

PROFILES = ["music", "speech", "sensors", "swath", "grid", "paper"]
AUDIO_PROFILES = ("music", "speech")
parametrize_profiles = pytest.mark.parametrize("profile", PROFILES)


def run_fill(profile, samples, missing_mask=None, **options):
    return fill(
        samples, missing_mask, profile=profile, **({"rate": 8000} if profile in AUDIO_PROFILES else {}), **options
    )


def make_samples(shape, seed=0):
    frame_count, channel_count = (*shape, 1)[:2]
    frame, channel = np.mgrid[:frame_count, :channel_count]
    noise = np.random.default_rng(seed).normal(size=frame.shape)
    return (50 + 20 * np.sin(frame / 5 + channel / 4) + 9 * np.cos(frame / 2.3) + noise).reshape(shape)


def make_typical_case(profile):
    """Return samples with a typical shape for `profile`, and a mask with a few interior gaps."""
    shape = (1500, 2) if profile in AUDIO_PROFILES else (300, 3) if profile == "sensors" else (30, 24)
    missing_mask = np.zeros(shape, bool)
    missing_mask[shape[0] // 2 :][:3] = missing_mask[-9:-7, 1] = missing_mask[7, 1] = True
    return make_samples(shape), missing_mask


@st.composite
def draw_case(draw):
    frame_count, channel_count = draw(st.integers(0, 40)), draw(st.sampled_from([None, 1, 2, 9]))
    shape = (frame_count,) if channel_count is None else (frame_count, channel_count)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    missing_mask = rng.random(shape) < draw(st.sampled_from([0.1, 0, 0.5, 0.9, 1]))
    missing_mask[(start := draw(st.integers(0, 40))) : start + draw(st.integers(0, 12))] = True
    return make_samples(shape, frame_count), missing_mask


def compute_reference_fill_mask(missing_mask, max_gap, extend_edges, is_surface):
    frames = missing_mask[:, None] if missing_mask.ndim == 1 else missing_mask
    fill_mask = np.zeros(frames.shape, bool)
    for missing_row, fill_row in [
        *zip(frames.T, fill_mask.T, strict=True),
        *(zip(frames, fill_mask, strict=True) if is_surface else ()),
    ]:
        start = 0
        for is_missing, group in itertools.groupby(missing_row.tolist()):
            stop = start + len(list(group))
            fill_row[start:stop] |= (
                is_missing and stop - start <= max_gap and (extend_edges or 0 < start < stop < len(missing_row))
            )
            start = stop
    return fill_mask.reshape(missing_mask.shape) & (not missing_mask.all())


@parametrize_profiles
@settings(max_examples=25)
@given(draw_case(), st.sampled_from(["f8", "f4", ">f8", "i2", "u1", "i8"]))
def test_input_is_not_modified_and_observed_samples_are_bit_exact(profile, case, dtype):
    samples, missing_mask = np.asfortranarray(case[0].astype(dtype)), case[1]
    samples.flags.writeable = missing_mask.flags.writeable = False
    result = run_fill(profile, samples, missing_mask)
    filled_mask, unfilled_mask = result.flags == Flag.FILLED, result.flags == Flag.UNFILLED

    assert (result.values.dtype, result.flags.dtype) == (samples.dtype, np.uint8)
    assert result.values.shape == result.flags.shape == result.std.shape == samples.shape
    assert not np.shares_memory(result.values, samples)
    assert np.array_equal(result.values[~missing_mask], samples[~missing_mask])
    assert np.array_equal(filled_mask | unfilled_mask, missing_mask)
    assert np.isfinite(result.values[filled_mask]).all() and np.isfinite(result.std[filled_mask]).all()
    assert not result.std[~missing_mask].any() and np.isnan(result.std[unfilled_mask]).all()
    missing_value = 0 if profile in AUDIO_PROFILES or samples.dtype.kind != "f" else np.nan
    np.testing.assert_array_equal(result.values[unfilled_mask], missing_value)


@parametrize_profiles
@settings(max_examples=25)
@given(draw_case(), st.sampled_from([0, 1, 3, 8, math.inf]), st.booleans())
def test_gap_rule_matches_reference_implementation(profile, case, max_gap, extend_edges):
    samples, missing_mask = case
    is_multichannel = samples.ndim == 2 and samples.shape[1] > 1
    is_surface = profile in ("swath", "grid") or (profile == "paper" and is_multichannel)
    expected = compute_reference_fill_mask(missing_mask, max_gap, extend_edges, is_surface)
    filled_mask = (
        run_fill(profile, samples, missing_mask, max_gap=max_gap, extend_edges=extend_edges).flags == Flag.FILLED
    )
    # A series channel with no observed sample cannot be filled.
    compared_mask = (
        np.ones(missing_mask.shape, bool)
        if is_surface
        else np.broadcast_to(~missing_mask.all(axis=0), missing_mask.shape)
    )
    assert np.array_equal(filled_mask[compared_mask], expected[compared_mask])


@parametrize_profiles
@settings(max_examples=10)
@given(draw_case())
def test_fill_is_idempotent(profile, case):
    first_result = run_fill(profile, *case)
    second = run_fill(profile, first_result.values, flags=first_result.flags, uncertainty=first_result.std)
    for field in ("values", "flags", "std"):
        np.testing.assert_array_equal(getattr(second, field), getattr(first_result, field))


@parametrize_profiles
def test_result_is_independent_of_the_values_of_missing_samples(profile):
    samples, missing_mask = make_typical_case(profile)
    expected = run_fill(profile, samples, missing_mask)
    for result in (
        run_fill(profile, np.where(missing_mask, np.nan, samples)),
        run_fill(profile, np.where(missing_mask, -np.inf, samples)),
        run_fill(profile, np.where(missing_mask, 1e300, samples), missing_mask),
        run_fill(profile, np.where(missing_mask, -7, samples), nodata=-7),
        run_fill(profile, np.where(missing_mask, -7, samples), nodata=np.array([-7, -8])),
        run_fill(profile, np.ma.masked_array(np.where(missing_mask, 0, samples), missing_mask)),
    ):
        assert np.array_equal(result.values, expected.values) and np.array_equal(result.std, expected.std)


@pytest.mark.parametrize("profile", PROFILES[:-1])
@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (1e-6, 0), (1, 4000), (0.3048, -1e5)])
def test_fill_is_equivariant_to_scale_and_offset(profile, scale, offset):
    samples, missing_mask = make_typical_case(profile)
    reference = run_fill(profile, samples, missing_mask)
    transformed_output = run_fill(profile, samples * scale + offset, missing_mask)
    np.testing.assert_allclose((transformed_output.values - offset) / scale, reference.values, atol=2e-3, rtol=0)
    np.testing.assert_allclose(transformed_output.std / scale, reference.std, atol=2e-3, rtol=2e-3)


@parametrize_profiles
def test_constant_input_is_filled_with_the_constant(profile):
    samples, missing_mask = make_typical_case(profile)
    np.testing.assert_allclose(run_fill(profile, np.full(samples.shape, 0.25), missing_mask).values, 0.25, atol=1e-6)


def test_earlier_fills_are_kept_and_excluded_from_the_fit():
    samples, missing_mask = make_typical_case("sensors")
    flags = np.zeros(samples.shape, np.uint8)
    flags[149] = Flag.FILLED
    perturbed_samples = samples + 5 * flags
    result = run_fill("sensors", perturbed_samples, missing_mask, flags=flags)
    assert np.array_equal(result.values[149], perturbed_samples[149]) and np.isnan(result.std[149]).all()
    assert np.array_equal(
        result.values[missing_mask], run_fill("sensors", samples, missing_mask, flags=flags).values[missing_mask]
    )


@pytest.mark.parametrize("profile", ["sensors", "grid"])
def test_measurement_std_propagates_to_adjacent_fills(profile):
    samples, missing_mask = make_typical_case(profile)
    measurement_std = np.where(np.arange(len(samples)) < 10, 3.0, 40.0)[:, None] * np.ones(samples.shape)
    reference = run_fill(profile, samples, missing_mask)
    result = run_fill(profile, samples, missing_mask, uncertainty=np.where(missing_mask, 1e6, measurement_std))
    np.testing.assert_allclose(result.std, np.where(missing_mask, np.hypot(reference.std, measurement_std), 0))
    thresholded_result = run_fill(profile, samples, missing_mask, uncertainty=measurement_std, max_std=39)
    assert np.array_equal(thresholded_result.flags == Flag.FILLED, missing_mask & (measurement_std == 3))


def test_gap_length_is_measured_in_time_when_times_are_passed():
    samples, times = make_samples((60,)), np.arange(60.0)
    samples[[10, 40]], times[41:] = np.nan, times[41:] + 20
    assert run_fill("sensors", samples, times=times).flags[[10, 40]].tolist() == [Flag.FILLED, Flag.UNFILLED]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profile": None}, "profile is required"),
        ({"samples": np.zeros((2, 2, 2))}, "frames, channels"),
        ({"samples": ["a", "b"]}, "real numbers"),
        ({"missing": np.zeros(5, bool)}, "missing must be shaped"),
        ({"uncertainty": np.zeros(5)}, "uncertainty must be shaped"),
        ({"times": [1, 2]}, "times must be 4"),
        ({"max_gaps": 3}, 'did you mean "max_gap"'),
    ],
)
def test_invalid_argument_is_named_in_the_error(options, message):
    with pytest.raises(InputError, match=message):
        fill(**{"samples": np.zeros(4), "profile": "sensors"} | options)


def test_slow_imports_are_skipped_when_no_sample_is_missing():
    program = f"""
import sys, numpy, streamer
for profile in {PROFILES}:
    assert not streamer.fill(numpy.ones((9, 2)), profile=profile, rate=8000).diagnostics["notes"]
print(*(name for name in ("numba", "scipy.linalg", "pandas", "xarray", "dask", "matplotlib") if name in sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
