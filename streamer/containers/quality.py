"""Interprets quality-control (QC) codes: which mark a sample as failed or interpolated, and which code a fill gets.

Codes are described by CF's `flag_meanings` (section 3.5), or else by a named scheme. A suspect or questionable sample
has not failed, so it remains a measurement.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from streamer.flags import FILLED, REJECTED, UNFILLED
from streamer.types import Array, Flags, Mask

type _Status = Literal["interpolated", "missing", "suspect", "failed"]

_ALL_BITS = -1
_STATUS_PATTERNS: dict[_Status, str] = {  # a fill gets a code of the first status that the scheme has
    "interpolated": r"interpolat\w+|estimated|(gap ?)?filled|imputed",
    "missing": r"missing|no data|not (sampled|reported)",
    "suspect": r"suspect|suspicious|questionable|doubtful",
    "failed": r"bad|fail\w*|invalid|not valid|reject\w*|erroneous|error|wrong|unusable|do not use|spike|"
    r"nonfunctional|malfunction\w*|out(side| of)( \w+)? range",
}
_NEGATION_PATTERN = r"(?<!\bno )(?<!\bnot )"
_QC_AFFIX = r"qc|qc[ _]flags?|qartod\w*|qc_agg|flags?|flag_w|quality[ _](?:control|flags?|code)"
_QC_NAME_PATTERN = re.compile(rf"(.+?)[ _.-](?:{_QC_AFFIX})|(?:qc|flag)[ _.-](.+)", re.IGNORECASE)


class _Condition(NamedTuple):
    """A code has `status` if its bits in `mask` equal `value`."""

    status: _Status
    value: int
    mask: int = _ALL_BITS


class QualityScheme(NamedTuple):
    """The codes that do not denote a usable measurement. Its methods accept any array that `parse_codes` does."""

    conditions: tuple[_Condition, ...]

    def compute_flags(self, codes: Array) -> Flags:
        """Return the input flags of samples that have a value and the QC `codes`.

        A failed sample is `REJECTED | UNFILLED`. An interpolated one is `FILLED`, so it is kept but anchors no fill.
        """
        numbers = parse_codes(codes)
        flags = self._match_codes(numbers, "interpolated") * np.uint8(FILLED)
        flags[self._match_codes(numbers, "failed", "missing")] = REJECTED | UNFILLED
        return flags

    def compute_fill_codes(self, codes: Array) -> Array:
        """Return the integer codes of fills that replace samples with the QC `codes`.

        That is the code for "interpolated". Without one, a failed or missing sample keeps its code, and any other gets
        the code for "missing", "suspect" or "failed". The result is -1 if the scheme has none of these.
        """
        numbers = parse_codes(codes)
        candidates = (entry for status in _STATUS_PATTERNS for entry in self.conditions if entry.status == status)
        if (condition := next(candidates, None)) is None:
            return np.full(numbers.shape, -1)
        other_bits = np.maximum(numbers, 0) & ~condition.mask
        if condition.status == "interpolated":
            for entry in self.conditions:  # a bit for "missing" or "failed" would be stale
                other_bits &= ~entry.value
            return other_bits | condition.value
        return np.where(self._match_codes(numbers, "failed", "missing"), numbers, other_bits | condition.value)

    def update_codes(self, codes: Array, fill_mask: Mask, empty_code: float = -1) -> Array:
        """Return a copy of `codes` with the codes of the fills at `fill_mask`, or `empty_code` if there are none."""
        codes = codes.copy()
        numbers = self.compute_fill_codes(codes[fill_mask])
        if codes.dtype.kind in "iuf":
            codes[fill_mask] = np.where(numbers == -1, empty_code, numbers)
        else:
            is_bytes = codes.dtype == object and any(isinstance(code, bytes) for code in codes.flat)
            codes[fill_mask] = np.where(numbers < 0, " ", numbers.astype(str)).astype(bytes if is_bytes else str)
        return codes

    def _match_codes(self, numbers: Array, *statuses: _Status) -> Mask:
        match_mask = np.zeros(numbers.shape, np.bool_)
        for status, value, mask in self.conditions:
            if status in statuses:
                match_mask |= (numbers & mask == value) & ((numbers >= 0) | (mask == _ALL_BITS and value != -1))
        return match_mask


_COMMON_CONDITIONS = _Condition("failed", 4), _Condition("missing", 9)
_WOCE_CONDITIONS = *_COMMON_CONDITIONS, _Condition("missing", 5)
_NAMED_SCHEMES = {
    r"qartod": QualityScheme(_COMMON_CONDITIONS),
    r"(?=.*ctd).*(woce|flag_w\b)": QualityScheme((*_WOCE_CONDITIONS, _Condition("interpolated", 6))),
    r"woce|flag_w\b": QualityScheme(_WOCE_CONDITIONS),  # a water sample's code 6 is the mean of replicate measurements
    r"argo\b|oceansites|seadatanet|copernicus|\bimos": QualityScheme(
        (*_COMMON_CONDITIONS, _Condition("failed", 3), _Condition("interpolated", 8))
    ),
}


def parse_codes(codes: Array) -> Array:
    """Return `codes`, which are numbers or Argo's digit characters, as integers. NaN and other characters give -1."""
    if codes.dtype.kind in "iub":
        return codes.astype(np.int64)
    if codes.dtype.kind == "f":
        return np.where(np.abs(codes) < 2.0**63, codes, -1).astype(np.int64)
    digits = codes.astype("S1").view(np.uint8).astype(np.int64) - ord("0")
    return np.where((digits >= 0) & (digits <= 9), digits, -1)


def find_quality_subject(name: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` whose QC codes `name` holds by convention, as TEMP for TEMP_QC, or None."""
    if not (match := _QC_NAME_PATTERN.fullmatch(name)):
        return None
    subject = (match[1] or match[2]).lower()
    return next((candidate for candidate in names if candidate.lower() == subject), None)


def create_quality_scheme(attributes: Mapping[Any, Any], *descriptions: str) -> QualityScheme:
    """Return the scheme of a QC variable or column with the CF `attributes`.

    Without `flag_meanings`, it is the scheme that the `attributes` name, or else the first of `descriptions`, such as
    the variable's name and the file's conventions. The default has only the codes that all those schemes share.
    """
    meanings = " ".join(map(str, np.ravel(attributes.get("flag_meanings", ())))).replace(",", " ").split()
    values, masks = (_parse_code_list(attributes.get(key, ())) for key in ("flag_values", "flag_masks"))
    if meanings and (values or masks):
        entries = zip(meanings, values or masks, masks or [_ALL_BITS] * len(values), strict=False)
        return QualityScheme(
            tuple(_Condition(status, *code) for meaning, *code in entries if (status := _classify_meaning(meaning)))
        )
    for text in (" ".join(map(str, attributes.values())), *descriptions):
        for pattern, scheme in _NAMED_SCHEMES.items():
            if re.search(pattern, text, re.IGNORECASE):
                return scheme
    return QualityScheme(_COMMON_CONDITIONS)


def _parse_code_list(attribute: Any) -> list[int]:
    """Return the codes in `flag_values` or `flag_masks`, which some files store as text."""
    return [int(text) for item in np.ravel(attribute) for text in re.findall(r"(?<![\d.])-?\d+", str(item))]


def _classify_meaning(meaning: str) -> _Status | None:
    words = re.sub(r"[\W_]+", " ", meaning.lower())
    if re.search(r"\bpass(ed)?\b", words):  # as in "spike_test_passed"
        return None
    for status, pattern in _STATUS_PATTERNS.items():
        if re.search(rf"{_NEGATION_PATTERN}\b({pattern})\b", words):
            return status
    return None
