"""What the summary names as omitted, and that an output depends only on its input."""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import rasterio
import soundfile
import xarray as xr
from rasterio.control import GroundControlPoint

from streamer.files.formats import is_output_format, list_suffixes
from streamer.jobs.fill import FillOptions, fill_file

CELLS = (100 + 50 * np.sin(np.arange(24) / 7) + np.arange(20)[:, None]).astype(np.uint8)
SIGNAL = np.where(np.arange(60) == 30, np.nan, np.sin(np.arange(60) / 8))
GEOREFERENCING = {"crs": "EPSG:32610", "transform": rasterio.Affine(3, 0, 400_000, 0, -3, 5_000_000)}


def write_geotiff(path, palette=None, tags=None, **options):
    with rasterio.open(path, "w", "GTiff", 24, 20, 1, dtype=np.uint8, **options) as file:
        file.write(CELLS, 1)
        if palette:
            file.write_colormap(1, palette)
        if tags:
            file.update_tags(**tags)
            file.update_tags(1, **tags, STATISTICS_MEAN="3")
    return path


def list_omissions(source, name):
    notes = fill_file(source, source.with_name(name), FillOptions(self_check=False)).notes
    return [item for note in notes if " omits " in note for item in note.partition(" omits ")[2].split("; ")]


def test_control_points_are_reported_unless_the_output_is_a_raster(tmp_path):
    points = [GroundControlPoint(row, column, column, -row) for row, column in ((0, 0), (0, 9), (9, 0))]
    source = write_geotiff(tmp_path / "a.tif", gcps=points, crs="EPSG:4326")
    assert list_omissions(source, "b.nc") == ["the control points"] and not list_omissions(source, "b.tif")


def test_palette_is_reported_unless_the_output_is_png(tmp_path):
    source = write_geotiff(tmp_path / "a.tif", {index: (index, 0, 0, 255) for index in range(256)}, **GEOREFERENCING)
    assert list_omissions(source, "b.tif") == ["the palette"] and not list_omissions(source, "b.png")
    assert list_omissions(source, "c.npy") == ["the georeferencing", "the coordinate system", "the palette"]
    assert list_omissions(source, "c.xyz") == ["the coordinate system", "the palette"]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_raster_keeps_its_tags_without_its_statistics(tmp_path):
    source = write_geotiff(tmp_path / "a.tif", tags={"SURVEY": "H0042"})
    assert not list_omissions(source, "b.tif") and list_omissions(source, "b.png") == ["the band's tags"]
    with rasterio.open(tmp_path / "b.tif") as geotiff, rasterio.open(tmp_path / "b.png") as png:
        assert geotiff.tags() == geotiff.tags(1) == png.tags() == {"SURVEY": "H0042"}


@pytest.mark.parametrize(
    ("name", "expected_items"),
    [
        ("b.tsv", []),
        ("b.parquet", ["the units", "the lines above the header"]),
        ("b.nc", ["the lines above the header"]),
        ("b.npy", ["the times", "the channel names", "the units", "the lines above the header"]),
    ],
)
def test_metadata_of_a_table_is_reported(tmp_path, name, expected_items):
    (source := tmp_path / "a.csv").write_text("Weir log\n\ntime,flow\ns,m3/s\n0,1.5\n1,2.5\n2,2.25\n")
    assert list_omissions(source, name) == expected_items


def test_other_variables_of_a_netcdf_file_are_reported(tmp_path):
    variables = {"salinity": ("time", SIGNAL, {"units": "1e-3"}), "station": ((), "K7")}
    xr.Dataset(variables, {"time": np.arange(60.0)}).to_netcdf(source := tmp_path / "a.nc")
    assert list_omissions(source, "b.csv") == ["the units", "the variables station", "the attributes"]
    assert not list_omissions(source, "b.nc")


FILL_SCRIPT = """
import sys
from pathlib import Path
from streamer.jobs.fill import FillOptions, fill_file

for source, output in zip(sys.argv[1::2], sys.argv[2::2]):
    fill_file(Path(source), Path(output), FillOptions(self_check=False))
"""


def test_later_run_in_another_process_writes_the_same_bytes(tmp_path):
    for name, subtype in {"float.wav": "FLOAT", "integer.wav": "PCM_16"}.items():
        soundfile.write(tmp_path / name, np.sin(np.arange(500) / 9) / 2, 8000, subtype)
    table = pd.DataFrame({"t": np.arange(60), "x": SIGNAL})
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    table.set_index("t").to_xarray().to_netcdf(tmp_path / "a.nc")
    write_geotiff(tmp_path / "a.tif", **GEOREFERENCING)
    (tmp_path / "a.asc").write_text("ncols 2\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n4 5\n")
    suffixes_by_source = {
        "float.wav": ".wav .w64 .npy .tsv",
        "integer.wav": ".flac",
        "a.csv": ".csv .txt .parquet .nc",
        "a.parquet": ".parquet",
        "a.nc": ".nc",
        "a.tif": ".tif .tiff .png .xyz .nc",
        "a.asc": ".asc",
    }
    pairs = [(name, suffix) for name, suffixes in suffixes_by_source.items() for suffix in suffixes.split()]
    assert {suffix for _, suffix in pairs} == set(list_suffixes(is_output_format))
    first_directory, second_directory = tmp_path / "first", tmp_path / "second"
    first_directory.mkdir(), second_directory.mkdir()
    arguments = []
    for index, (name, suffix) in enumerate(pairs):
        fill_file(tmp_path / name, first_directory / f"{index}{suffix}", FillOptions(self_check=False))
        arguments += [tmp_path / name, second_directory / f"{index}{suffix}"]
    time.sleep(1)  # the resolution of a timestamp in a header
    subprocess.run([sys.executable, "-c", FILL_SCRIPT, *arguments], check=True)
    for path in first_directory.iterdir():
        assert path.read_bytes() == (second_directory / path.name).read_bytes(), path.name
