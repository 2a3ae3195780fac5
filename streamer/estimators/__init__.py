"""The estimators, as compiled kernels over NumPy arrays. `registry` loads one by the name of its profile.

Packages:

- `audio`: the `music` and `speech` profiles.
- `series`: the `sensors` profile.
- `surface`: the `swath` and `grid` profiles.
- `paper`: the `paper` profile, the method of Oliveira and Gomes (2009).
- `outliers`: the filter that excludes sentinels and spikes from an estimator's input.

Shared modules:

- `kernel`: lazy compilation with numba, and the limit on BLAS threads.
- `history`: the buffer of recent frames that an online estimator is fitted to.
- `moments`, `eigenbasis`: the mean, covariance and principal components of mosaics with missing samples.
- `stacking`: the weights of a convex combination of estimators.
- `calibration`: the scale of the standard deviations that gives 95% coverage.
- `holdout`, `baselines`: hold-out masks, and the interpolators that fills are compared with.

This module imports nothing, so that a run loads only the estimator that it uses.
"""
