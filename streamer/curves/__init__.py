"""Estimation of complete curves, with 95% credible bands, from sparse, noisy or truncated ones.

The model is that of J. Matuk, O. Chkrebtii and S. Kurtek, "Estimation of Sparsely Observed Signals with an Empirical
Bayesian Model". Curves vary in *amplitude* (along the y axis) and in *phase* (along the x axis), and the two are
modelled separately. A curve f on [0, 1] is represented by its square-root velocity function (SRVF) q, on which an
increasing warp γ of [0, 1] acts as an isometry (section II-A, after Srivastava et al., arXiv:1103.3817):

    q = Q(f) = sign(f') √|f'|,      Q⁻¹(q)(t) = ∫₀ᵗ q |q| ds,      Q(f ∘ γ) = (q ∘ γ) √γ'

Registration aligns the training curves to their Karcher mean μ, and functional principal component analysis (fPCA) of
the aligned SRVFs gives eigenfunctions U and eigenvalues λ (section II-A, after Tucker, Wu and Srivastava, 2013):

    μ = argmin_q Σᵢ min_γ ‖q - (qᵢ ∘ γ) √γ'‖²

An incomplete curve, or *fragment*, y is then modelled as follows (section II-B):

    y(t) = T + Q⁻¹(μ + Σ c U)(γ(t)) + ε(t),      c ~ N(0, diag λ),      ε(t) ~ N(0, σ²)

The translation T has a normal prior, σ² an inverse-gamma prior, and the increments of γ a Dirichlet prior (Bharath and
Kurtek, arXiv:1708.04891). `method="paper"` samples this posterior by Markov chain Monte Carlo (MCMC).

The default, `method="mixture"`, is not in the paper. It linearises the warp, f(γ + δ) ≈ f(γ) + f'(γ) δ, about K fixed
warps γₖ that span those of the training curves. The prior is then a mixture of Student-t processes (Shah, Wilson and
Ghahramani, arXiv:1402.4306) with means mₖ, a shared covariance C and noise variances D, whose posterior is closed-form:

    y ~ (1 / K) Σₖ Student-t(mₖ, C(γₖ(s), γₖ(t)) + D)

Several such priors are combined by stacking (Breiman, 1996). `docs/method/curves.md` describes both methods in full.

    segmentation    splits a stream of blocks into curves
    preprocessing   validates the curves and puts them on one grid
    prior/          smoothing, registration, fPCA and covariance of the training curves, for both methods
    mixture/        the default method
    paper/          the paper's model and its sampler
    estimator       `estimate`, the entry point, which calls `preprocessing`, `prior` and one method
    fit             `Fit`, the result, on the caller's grid and in the caller's unit
"""

from streamer.curves.estimator import estimate
from streamer.curves.fit import Curve, Fit
from streamer.curves.prior import Prior
from streamer.curves.prior.elastic import Draws

__all__ = ["Curve", "Draws", "Fit", "Prior", "estimate"]
