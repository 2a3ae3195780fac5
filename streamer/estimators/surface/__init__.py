"""The estimator behind the `swath` and `grid` profiles: a mixture model of a surface's mosaics.

A mosaic x is a small window of the surface, stacked into a vector. Its level, or mean, is unconstrained. Its shape
follows a mixture of 16 Student's t distributions (Peel and McLachlan, 2000) with d degrees of freedom. Mixture
component k has the weight π[k] and a precision matrix Λ[k], built from its eigenvectors U[k] and eigenvalues λ[k]:

    p(x) = Σ π[k] t(x; Λ[k], d)
    Λ[k] = U[k] diag(1 / (λ[k] + ridge)) U[k]ᵀ

Given the observed samples o, each mixture component predicts the missing samples m by regularised least squares in its
eigenbasis (after Oliveira and Gomes, 2009). The predictions are averaged by the responsibilities r:

    μ[k] = -Λ[k]mm⁻¹ Λ[k]mo xo
    r[k] ∝ √(π[k] p(xo | k))                   the square root tempers the posterior
    xm = Σ r[k] μ[k]

The fill is a weighted mean of xm over the mosaics that contain the sample, in which smaller variances count for more.
The mixture is fitted to the incomplete mosaics themselves, by expectation-maximisation (Dempster, Laird and Rubin,
1977). Hold-out samples calibrate the standard deviations, and set the weight of a correction towards non-local means
(Buades, Coll and Morel, 2005).

Modules:

- `swath`, `grid`: the profiles. Each is the settings in `profile` with a `preset`.
- `offline`, `online`: the drivers for a complete surface, tile by tile, and for a stream.
- `uniform_grid`: inserts empty frames, so that frames are evenly spaced.
- `estimator`: fits, calibrates and applies the mixture for one region.
- `calibration`: the scale of the standard deviations and the weight of non-local means, from hold-out errors.
- `fallback`: linear interpolation where mosaics have too few observed samples.
- `roughness`: adjusts offline standard deviations to the local roughness.
- `kernels`: the numerical model.
"""
