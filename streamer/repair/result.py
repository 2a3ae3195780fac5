"""The return type of `fill` and `Reconstructor`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from streamer.flags import Flag
from streamer.repair.diagnostics import Diagnostics

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(slots=True, repr=False)
class Result[Container]:
    """Repaired samples. `values`, `flags` and `std` are each shaped like the input, and of its type."""

    values: Container
    flags: Container
    std: Container | None
    """A fill's standard deviation in the signal's units: 0 where measured, NaN where unfilled."""
    diagnostics: Diagnostics
    """The missing fraction, eigenvalues, the self-check and more, each computed when it is first read."""

    def __repr__(self) -> str:
        shape = " x ".join(f"{length:,}" for length in np.shape(cast(Any, self.flags)))
        type_and_shape = f"{type(self.values).__name__} of {shape}"
        if isinstance(getattr(self.flags, "chunks", None), tuple):
            return f"Result({type_and_shape}, not yet computed)"
        flags = np.asarray(self.flags, np.uint8)
        counts = {name.lower(): np.count_nonzero(flags & int(flag)) for name, flag in Flag.__members__.items()}
        count_texts = (f"{count:,} {name}" for name, count in counts.items() if count or name.endswith("filled"))
        return f"Result({type_and_shape}: {', '.join(count_texts)})"

    def plot(self) -> Figure:
        """Plot the gap locations, and the signal with its fills and their 95% intervals, in a new pyplot figure."""
        from matplotlib import pyplot

        from streamer.plotting.panels import draw_overview

        return draw_overview(pyplot.figure(), self.diagnostics.build_overview())
