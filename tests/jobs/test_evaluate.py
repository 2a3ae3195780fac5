"""`streamer evaluate`, and the excerpt selection that it shares with `streamer report`."""

import numpy as np
import pytest
import soundfile

from streamer import Flag, InputError
from streamer.jobs.evaluate import HOLDOUT_PATTERNS, EvaluationResult, MethodScore, evaluate_file
from streamer.jobs.excerpt import ExcerptSelector
from streamer.jobs.profile_selection import select_profile
from streamer.types import Block, Layout


def make_noisy_sine(frame_count=2000):
    return np.sin(np.arange(frame_count) / 2.5) + 0.01 * np.random.default_rng(0).normal(size=frame_count)


def write_array(tmp_path, samples):
    np.save(tmp_path / "data.npy", samples)
    return tmp_path / "data.npy"


def get_errors(evaluation):
    return {score.method: score.error for score in evaluation.profile_scores + evaluation.baseline_scores}


def test_command_prints_every_method_and_names_the_best_profile(tmp_path, run_cli):
    rows = np.column_stack((np.arange(2000) / 10, make_noisy_sine()))
    np.savetxt(tmp_path / "heave.csv", rows, "%.4f", ",", header="t_s,heave", comments="")
    lines = run_cli("evaluate", "heave.csv", "--length", 6, "--share", 0.06).stdout.splitlines()
    assert lines[0].endswith(" measured samples were held out, in runs of 6 whole frames.")
    assert [line.split()[0] for line in lines[3:8]] == ["sensors", "paper", "hold", "linear", "spline"]
    assert lines[-1].startswith("The best profile is sensors, with")


def test_errors_on_white_noise_match_theory(tmp_path):
    path = write_array(tmp_path, np.random.default_rng(0).normal(size=4000))
    errors = get_errors(evaluate_file(path, pattern="runs", gap_length=1, holdout_fraction=0.25))
    assert [errors[name] for name in ("sensors", "linear", "hold")] == pytest.approx([1, 1.5**0.5, 2**0.5], rel=0.07)


@pytest.mark.parametrize("pattern", HOLDOUT_PATTERNS)
def test_each_pattern_is_scored_and_is_determined_by_the_seed(tmp_path, pattern):
    samples = make_noisy_sine()
    samples[700:704] = samples[1200:1202] = -999
    result, same_seed_result, other_seed_result = (
        evaluate_file(
            write_array(tmp_path, samples), profile="sensors", pattern=pattern, seed=seed, settings={"nodata": -999}
        )
        for seed in (0, 0, 1)
    )
    assert result == same_seed_result != other_seed_result
    assert get_errors(result)["sensors"] < get_errors(result)["linear"] / 2
    assert 0.85 < result.profile_scores[0].coverage <= 1


def test_candidate_profiles_depend_on_the_type_of_data(tmp_path):
    soundfile.write(tmp_path / "tone.wav", 0.5 * make_noisy_sine(4000), 8000)
    assert [score.method for score in evaluate_file(tmp_path / "tone.wav").profile_scores][:2] == ["music", "speech"]
    surface_path = write_array(tmp_path, np.add.outer(make_noisy_sine(40), make_noisy_sine(40)))
    assert [score.method for score in evaluate_file(surface_path).profile_scores] == ["swath", "grid", "paper"]


def test_conclusion_reports_a_baseline_with_lower_error():
    profile_scores = [MethodScore("paper", 3, 0.9), MethodScore("grid", 2, 0.9)]
    evaluation = EvaluationResult("at random", 9, profile_scores, [MethodScore("linear", 1)], False)
    assert (
        evaluation.format_lines()[-1] == "The best profile is grid, but the linear baseline has equal or lower error."
    )


@pytest.mark.parametrize(
    ("samples", "options", "expected_message"),
    [
        (make_noisy_sine(), {"pattern": "holes"}, "choose one of gaps"),
        (make_noisy_sine(), {"pattern": "gaps"}, "no gaps to imitate"),
        (make_noisy_sine(), {"holdout_fraction": 5}, "at most 0.5"),
        (make_noisy_sine(), {"gap_length": 5000}, "too few samples"),
        (make_noisy_sine(2), {}, "too few samples"),
        (make_noisy_sine() * np.nan, {}, "no measured sample"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(tmp_path, samples, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        evaluate_file(write_array(tmp_path, samples), **options)


def test_excerpt_covers_the_short_gaps_instead_of_an_outage():
    layout, samples = Layout(1, np.dtype(float)), make_noisy_sine(20_000)[:, None]
    samples[4000:8300] = samples[13_000:13_900:3] = np.nan
    selector = ExcerptSelector(select_profile(None, layout, {}), layout)
    output_blocks = list(selector.scan_blocks(Block(layout, frames) for frames in np.split(samples, 20)))
    assert sum(map(len, output_blocks)) == 20_000 and 13_900 - len(selector.block) < selector.start_frame <= 13_000
    assert (selector.block.flags == Flag.UNFILLED).sum() == 300
