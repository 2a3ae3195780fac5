"""The structure of labelled arrays, in netCDF files and in xarray, and the conversion of DataArrays."""
