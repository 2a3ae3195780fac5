"""The threshold at which a filter detects spikes, and the message that reports them."""

from typing import NamedTuple


class SpikeThreshold(NamedTuple):
    """How far from its neighbours a sample must be to be a spike."""

    factor: float
    """On the minimum height of a spike that is excluded from a fit."""
    includes_ambiguous: bool = False
    """Whether to include a jump at either end of a series, and a spike that extends into an adjacent channel."""


FIT_THRESHOLD = SpikeThreshold(1.0)
"""For the spikes that an estimator excludes from its fit."""


def describe_spikes(spike_count: int) -> list[str]:
    """Return one message for the user, or none if `spike_count` is 0."""
    subject = "1 spike was" if spike_count == 1 else f"{spike_count:,} spikes were"
    return [f"{subject} kept; --despike rejects and fills spikes"] if spike_count else []
