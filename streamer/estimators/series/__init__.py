"""The estimator behind the `sensors` profile: autoregressive (AR) interpolation of a multichannel time series.

Each channel is split into a baseline b, which interpolates its observed samples linearly, and a correction d, which is
0 at every observed sample. The slopes s follow a vector AR model, whose innovations e have a variance that changes
slowly with time. For channel c and frame t, with Δt the interval since the previous frame:

    x[c, t] = b[c, t] + d[c, t]
    s[c, t] = (x[c, t] - x[c, t - 1]) / Δt
    e[c, t] = Σ a[c, j, lag] s[j, t - lag]     over lags and channels j: c itself and a few regressor channels

The correction minimises the weighted innovation energy, with w the reciprocal of the local innovation variance:

    d = argmin Σ w[c, t] Δt e[c, t]²

This is least-squares AR interpolation (Janssen, Veldhuis and Vries, 1986), applied to slopes. Its normal equations are
banded, and the diagonal of their inverse (Takahashi, Fagan and Chin, 1973) gives the variance of each fill.

The coefficients a come from ridge regression in the eigenbasis of the mosaics of slopes (after Oliveira and Gomes,
2009), iterated by expectation-maximisation (Dempster, Laird and Rubin, 1977). The fill combines d with three other
candidate corrections, under weights v that minimise the error on hold-out samples (stacking: Breiman, 1996):

    fill = b + Σ v[k] d[k]                     with v ≥ 0 and Σ v = 1

Modules:

- `sensors`: the profile and its settings, which `config` holds in resolved form.
- `offline`, `online`: the drivers for a complete series and for a stream.
- `estimator`: splits the series into segments, channel groups and chunks, and decides when to refit a model.
- `window`: the estimator's input and output types.
- `angles`: detects, unwraps and wraps angular channels.
- `kernels`: the numerical model.
"""
