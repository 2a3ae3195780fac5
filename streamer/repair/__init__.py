"""`fill` and `Reconstructor`: select the samples to fill, call the profile's estimator, and flag the output.

- Offline: `api` defines `fill`, `offline` repairs one array, and `lazy` repairs a Dask array tile by tile.
- Live: `reconstructor` defines `Reconstructor`.
- Both: `positions` converts times to positions, `gaps` applies the gap rule, and `merge` writes the fills and flags.
- Output: `result` defines `Result`, and `diagnostics` its lazy statistics, which use `self_check` and `spectrum`.

This module imports nothing, so that importing one of these modules does not load the others.
"""
