"""The `paper` profile: interpolation by principal component analysis (PCA).

Source: P. Oliveira and L. Gomes, "Interpolation of signals with missing data using Principal Component Analysis"
(2009). Equation numbers are the paper's.

A mosaic is a sliding window of N samples, stacked into a vector r. The diagonal matrix L is 1 where a sample is
observed and 0 where it is missing. The mean m and covariance R of the mosaics are estimated from their observed samples
alone (Lemma 1). Each mosaic is modelled by the n leading eigenvectors of R, the columns of U, with eigenvalues Λ:

    R uⱼ = λⱼ uⱼ,   r ≈ m + U v.                                                        (1)

The scores v are fitted to the observed samples y = L (r - m) by least squares, with the weight W = U Λ⁻¹ Uᵀ and a
Tikhonov penalty on the first differences D of the filled mosaic (Lemma 3):

    v = (Uᵀ L W L U + α² ΓᵀΓ)⁻¹ (Uᵀ L W y - α² ΓᵀΔ),                                    (5)

where Γ = D (I - L) U and Δ = D (L r + (I - L) m). The missing samples are then read from m + U v. With α² = 0 this is
equation 2. Here, a sample's fill is the mean over the mosaics that contain it.

`profile` declares the settings, `model` fits m, U and Λ, and `projection` solves equation 5. `offline` applies the
model to a complete array, and `online` to a live stream.
"""
