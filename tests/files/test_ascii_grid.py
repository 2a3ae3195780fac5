import numpy as np
import pytest
import rasterio

from streamer import InputError, files
from streamer.jobs.fill import FillOptions, fill_file

HEIGHTS = 1234.56789012 + np.sin(np.arange(24) / 6) * 40 + np.cos(np.arange(20) / 5)[:, None] * 30
ESRI_HEADER = "NCOLS        24\nNROWS 20\nXLLCENTER 310000.5\nYLLCENTER 4200000.5\nCELLSIZE 5\nNODATA_VALUE -32768\n"
GRASS_HEADER = "north: 100\nsouth: 0\neast: 120\nwest: 0\nrows: 20\ncols: 24\nnull: -32768\n"


def write_grid(path, header=ESRI_HEADER, cell_format="%.8f", cells_per_line=24, newline="\n"):
    cells = np.char.mod(cell_format, HEIGHTS).astype(object)
    cells[9, 11] = cells[0, 0] = "-32768"
    lines = (" ".join(row) + "\n" for row in cells.reshape(-1, cells_per_line))
    path.write_text(header + "".join(lines), newline=newline)
    return path


def run_fill(source, name):
    fill_file(source, source.with_name(name), FillOptions(self_check=False))
    return source.with_name(name)


@pytest.mark.parametrize(
    "options",
    [{}, {"cell_format": "%d"}, {"cells_per_line": 10}, {"newline": "\r\n"}, {"header": GRASS_HEADER}],
    ids=["decimals", "integers", "wrapped rows", "CRLF", "GRASS"],
)
@pytest.mark.parametrize("suffix", [".txt", ".asc"])
def test_grid_keeps_its_header_and_its_measured_cells(tmp_path, suffix, options):
    source = write_grid(tmp_path / f"dem{suffix}", **options)
    output, header = run_fill(source, f"out{suffix}"), options.get("header", ESRI_HEADER)
    assert output.read_bytes().startswith(header.replace("\n", options.get("newline", "\n")).encode())
    input_cells, cells = (np.reshape(path.read_text()[len(header) :].split(), (20, 24)) for path in (source, output))
    assert np.argwhere(cells != input_cells).tolist() == [[9, 11]]
    assert float(cells[9, 11]) == pytest.approx(HEIGHTS[9, 11], abs=2)
    flags = files.read_file(output).flags
    assert (flags[0, 0], flags[9, 11], np.count_nonzero(flags)) == (2, 1, 2)


def test_grid_in_utf16_is_recognised(tmp_path):
    (source := tmp_path / "wide.txt").write_text(write_grid(tmp_path / "dem.txt").read_text(), "utf-16")
    assert run_fill(source, "a.txt").read_bytes() == run_fill(tmp_path / "dem.txt", "b.txt").read_bytes()


def test_grid_keeps_its_precision_and_projection(tmp_path):
    (tmp_path / "dem.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    with rasterio.open(run_fill(run_fill(write_grid(tmp_path / "dem.txt"), "copy.txt"), "out.tif")) as file:
        assert file.crs.to_epsg() == 32633 and file.xy(19, 0) == (310000.5, 4200000.5)
        assert np.array_equal(file.read(1)[1], HEIGHTS[1].round(8))


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [("NROWS 20", "NROWS 21", "has 480 cells, .* 504"), ("CELLSIZE 5", "", "no cellsize"), (" 1271.", " x", "'x")],
)
def test_malformed_grid_is_refused(tmp_path, old_text, new_text, expected_message):
    (path := write_grid(tmp_path / "dem.txt")).write_text(path.read_text().replace(old_text, new_text, 1))
    with pytest.raises(InputError, match=expected_message):
        run_fill(path, "out.txt")


@pytest.mark.parametrize("header", [ESRI_HEADER, ESRI_HEADER.replace("CENTER", "CORNER"), GRASS_HEADER])
def test_georeferencing_is_that_which_gdal_reads(tmp_path, header):
    with rasterio.open(path := write_grid(tmp_path / "dem.asc", header)) as file:
        assert files.open_reader(path).geometry.transform == tuple(file.transform)[:6]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (GRASS_HEADER.replace("null: -32768\n", ""), "* 0 2.5 "),
        (ESRI_HEADER.replace("-32768", "nan"), "nan 0 2.5 "),
        (ESRI_HEADER.replace("-32768", "-3.4028234663852886e+38"), "-3.402823e+38 0 2.5 "),
        ("\ufeff" + ESRI_HEADER.replace(".", ","), "-32768,0 0 2,5 "),
    ],
    ids=["asterisk", "NaN", "lowest float", "decimal comma"],
)
def test_nodata_cells_are_missing_and_zeros_are_not(tmp_path, header, cells):
    (path := tmp_path / "dem.txt").write_text(header + (cells * 8 + "\n") * 20)
    np.testing.assert_array_equal(files.read_file(path).samples, np.tile([np.nan, 0, 2.5], (20, 8)))


def test_output_may_not_share_the_flags_of_its_input(tmp_path):
    with pytest.raises(InputError, match="would share"):
        run_fill(write_grid(tmp_path / "dem.asc"), "dem.txt")


def test_table_is_not_a_grid_whatever_its_column_names_or_the_previous_output(tmp_path):
    (source := tmp_path / "sizes.txt").write_text("ncols nrows\n" + "3 4\n5 7\n6 2\n")
    assert files.read_file(source).layout.names == ("ncols", "nrows")
    np.save(tmp_path / "a.npy", np.arange(3.0))
    fill_file(tmp_path / "a.npy", write_grid(tmp_path / "out.txt"), FillOptions("sensors"))
    assert (tmp_path / "out.txt").read_text().startswith("channel_1,")
