"""Numerical routines for audio, whose mosaics are too long for an eigendecomposition.

Their covariance is factorised into an AR model instead (`lattice`). The model extrapolates a signal (`filters`), and
interpolates one gap (`posterior`) or scattered samples (`banded`). Speech also repeats its pitch period (`pitch`,
`voice`).
"""
