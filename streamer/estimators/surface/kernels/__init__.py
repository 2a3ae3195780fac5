"""The numerical model of a surface: a swath or a grid, whose adjacent channels are adjacent in space.

`mosaics` extracts overlapping mosaics and averages their estimates. `mixture` conditions each mosaic under sixteen
mixture components at once, one in each of the `lanes` of a vector register. `training` fits the mixture, starting from
`variograms`, with the `jacobi` eigensolver. `centrosymmetric` halves the size of their matrices. `nonlocal_means`
estimates samples from similar frames, and `brownian_bridge` interpolates linearly where mosaics have too few samples.
"""
