"""The estimator of the `music` and `speech` profiles: linear prediction under a local autoregressive (AR) model.

Near a gap, each channel x is modelled as an AR process of order p [1]:

    e[t] = sum over k = 0..p of a[k] x[t - k],    with a[0] = 1,

where the *excitation* e, or prediction error, is white noise of variance s^2. The `coefficients` a form the *analysis
filter*. Its inverse, the *synthesis filter*, turns e back into x.

Burg's method [2] fits a one order at a time. With f and b the forward and backward prediction errors of the previous
order, each stage takes the reflection coefficient

    r = -2 sum(f[t] b[t - 1]) / sum(f[t]^2 + b[t - 1]^2).

Since |r| <= 1, the synthesis filter is stable.

The most likely missing samples minimise the excitation energy |A x|^2, where A is the convolution matrix of a [3].
With A_m and A_o its columns at the missing and the observed samples,

    x_m = -(A_m^T A_m)^-1 A_m^T A_o x_o,    with covariance s^2 (A_m^T A_m)^-1.

This is *interpolation*. If no sample after the gap is available, it reduces to *extrapolation*: e = 0 in the gap.

An extrapolated voice decays within milliseconds, so `speech` repeats the last pitch period T instead, as in [4]. It
repeats the excitation rather than the waveform, e[t] = e[t - T], and applies the synthesis filter to that.

Modules:

- Profiles: `music` and `speech`. Their models are in `music_predictor`, `speech_predictor` and `tones`.
- One gap: `forecast` (the interface), `linear_prediction`, `envelope` (amplitude limits), `cross_channel`.
- Streams: `online`, which has one `channel_concealer` per channel, and uses `gap` and `short_gaps`.
- Recordings: `offline`, which uses `refit` and `short_gaps_offline`. `dropouts` finds gaps if there is no mask.
- High loss: `shrinkage`.
- Diagnostics: `spectrum`.
- Compiled numerical routines: `kernels`.

Nothing is imported here, so that `dropouts` loads without numba.

[1] J. Makhoul, "Linear prediction: a tutorial review", Proc. IEEE 63(4), 1975.
[2] J. P. Burg, "A new analysis technique for time series data", NATO Advanced Study Institute on Signal Processing,
    1968.
[3] A. J. E. M. Janssen, R. N. J. Veldhuis and L. B. Vries, "Adaptive interpolation of discrete-time signals that can be
    modeled as autoregressive processes", IEEE Trans. ASSP 34(2), 1986.
[4] ITU-T Recommendation G.711 Appendix I, "A high quality low-complexity algorithm for packet loss concealment with
    G.711", 1999.
"""
