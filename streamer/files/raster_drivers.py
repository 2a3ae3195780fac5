"""The GDAL drivers that may open a raster, by suffix.

The drivers are always explicit, since others, such as VRT and WMS, follow references to further files and to URLs.
"""

READ_ONLY_DRIVERS = {
    suffix: tuple(drivers.split())
    for suffixes, drivers in {
        ".bag": "BAG",
        ".h5": "S102",
        ".grd": "GSAG GSBG GS7BG NWT_GRD netCDF",
        ".img": "HFA ENVI",
        ".bil .bip .bsq .flt": "EHdr ENVI",
        ".dt0 .dt1 .dt2": "DTED",
        ".hgt": "SRTMHGT",
        ".dem": "USGSDEM EHdr",
        ".jp2": "JP2OpenJPEG",
        ".gpkg": "GPKG",
        ".grb .grb2 .grib .grib2": "GRIB",
        ".sdat": "SAGA",
        ".bt": "BT",
        ".gtx": "GTX",
        ".gxf": "GXF",
        ".zmap": "ZMap",
    }.items()
    for suffix in suffixes.split()
}
RASTER_DRIVERS = {".tif": ("GTiff",), ".tiff": ("GTiff",), ".png": ("PNG",)} | READ_ONLY_DRIVERS
