"""Reads and writes netCDF, following the CF conventions.

A variable's `ancillary_variables` attribute lists its flags, standard deviations and original values.
"""
