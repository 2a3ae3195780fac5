"""The per-sample status flags."""

from enum import IntFlag


class Flag(IntFlag):
    """Stored as one `uint8` per sample. A measured sample has no flag set."""

    FILLED = 1
    """Estimated by the model."""
    UNFILLED = 2
    """Missing, and not filled. On input, this is the dropout flag."""
    BLENDED = 4
    """Live audio that was received, but cross-faded with the preceding fill."""
    REJECTED = 8
    """Received, but marked invalid."""

    __iter__ = None  # type: ignore[assignment]  # pandas treats an iterable flag as a list, and comparisons then raise


# Built-in integers for array arithmetic: NumPy widens an enum member to 64 bits.
FILLED, UNFILLED, BLENDED, REJECTED = (int(flag) for flag in Flag)
ALL_FLAGS = FILLED | UNFILLED | BLENDED | REJECTED

EXCLUDED = 128
"""Set with `UNFILLED` on an empty cell that was never a sample, such as padding or land.

Such a cell is neither filled nor counted as missing. The bit is internal: a repair's output has only `UNFILLED` there.
"""
