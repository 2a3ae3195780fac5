"""The numerical model of a series. Arrays in this package are (channels, frames).

`slopes` decomposes a series into a baseline, which interpolates its knots linearly, and the slopes between them.
`training` fits a vector AR model to the slopes, in the eigenbasis of their mosaics. `ar_interpolation` finds the
correction to the baseline that minimises the prediction errors, by solving a `skyline` system. `ensemble` combines that
correction with simpler interpolators.
"""
