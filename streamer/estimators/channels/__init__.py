"""Infers each channel's type, so that an estimator for continuous signals makes no fill that is impossible for it.

A type is inferred from the samples around the gaps, unless it is declared, so the same code serves files and streams.
"""
