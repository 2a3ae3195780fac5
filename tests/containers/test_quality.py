"""QC codes. The expected values are from CF 3.5, Argo's reference table 2, the QARTOD manual and WOCE's codes."""

import numpy as np
import pytest

from streamer.containers.quality import create_quality_scheme, find_quality_subject
from streamer.flags import FILLED, REJECTED, UNFILLED

OCEANSITES = {
    "flag_values": np.int8([0, 1, 2, 3, 4, 7, 8, 9]),
    "flag_meanings": "unknown good_data probably_good_data potentially_correctable_bad_data bad_data nominal_value "
    "interpolated_value missing_value",
}
QARTOD = {"flag_values": "1, 2, 3, 4, 9", "flag_meanings": "PASS NOT_EVALUATED SUSPECT FAIL MISSING"}
BITS = {"flag_masks": [1, 2, 4], "flag_meanings": "low_battery outside_valid_range gap_filled"}
NEGATIONS = {"flag_values": [0.0, 1.0, 2.0, 3.0], "flag_meanings": "no_error spike_test_passed not_valid not_filled"}


@pytest.mark.parametrize(
    ("attributes", "description", "failed_codes", "interpolated_codes", "fill_code"),
    [
        (OCEANSITES, "", [3, 4, 9], [8], 8),
        (QARTOD, "Argo", [4, 9], [], 9),
        (BITS, "", [2, 3, 6, 7], [4, 5], 5),
        (NEGATIONS, "", [2], [], 2),
        ({"conventions": "Argo reference table 2"}, "", [3, 4, 9], [8], 8),
        ({}, "CTDSAL_FLAG_W", [4, 5, 9], [6], 6),
        ({}, "SILCAT_FLAG_W", [4, 5, 9], [], 9),
        ({}, "cargo_qc", [4, 9], [], 9),
    ],
)
def test_codes_are_classified(attributes, description, failed_codes, interpolated_codes, fill_code):
    scheme = create_quality_scheme(attributes, description)
    flags = scheme.compute_flags(np.arange(10))
    assert np.flatnonzero(flags == REJECTED | UNFILLED).tolist() == failed_codes
    assert np.flatnonzero(flags == FILLED).tolist() == interpolated_codes
    assert scheme.compute_fill_codes(np.array([1])).tolist() == [fill_code]


def test_absent_codes_do_not_fail():
    assert not create_quality_scheme(BITS).compute_flags(np.array([np.nan])).any()
    flags = create_quality_scheme({}, "Argo-3.1").compute_flags(np.array([b" ", b"1", b"4", np.nan], object))
    assert flags.tolist() == [0, 0, REJECTED | UNFILLED, 0]


def test_fill_keeps_failed_code_if_scheme_has_no_code_for_interpolated():
    assert create_quality_scheme(QARTOD).compute_fill_codes(np.array([4, 9, 1])).tolist() == [4, 9, 9]


@pytest.mark.parametrize(
    ("name", "subject"),
    [("DOXY_QC", "doxy"), ("qc_doxy", "doxy"), ("doxy_qc_flag", "doxy"), ("fix_quality", None), ("ph_qc", None)],
)
def test_subject_is_found_by_name(name, subject):
    assert find_quality_subject(name, ["doxy", "fix"]) == subject
