"""Plots of a repair. `overview` downsamples a stream of any length, and `panels` draws the result with matplotlib."""
