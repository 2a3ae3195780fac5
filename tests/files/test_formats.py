import subprocess
import sys

import numpy as np
import pytest

from streamer import InputError, files
from streamer.files import formats
from streamer.files.formats import FileFormat
from streamer.flags import FILLED
from streamer.jobs.batch import plan_tasks
from streamer.jobs.fill import FillOptions, fill_file

TOY_MODULE = '''
"""A format with one frame per line: its value and its flag."""

import numpy as np

from streamer.files.block import FileBlock, get_flags
from streamer.files.reader import Reader
from streamer.types import Layout


class ToyReader(Reader):
    default_profile = "sensors"

    def __init__(self, path, options):
        super().__init__(path, options)
        self._rows = np.loadtxt(path)
        self.layout, self.frame_count = Layout(1, np.dtype(float)), len(self._rows)

    def __iter__(self):
        yield FileBlock(self.layout, self._rows[:, :1], self._rows[:, 1:].astype(np.uint8))


def write_toy(path, reader, blocks):
    np.savetxt(path, np.vstack([np.hstack((block.samples, get_flags(block))) for block in blocks]))
'''


def test_new_format_needs_one_file_and_one_record(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(TOY_MODULE)
    monkeypatch.setattr(files, "__path__", [*files.__path__, str(tmp_path)])
    record = FileFormat((".toy",), "toy:ToyReader", "toy:write_toy")
    monkeypatch.setattr(formats, "FILE_FORMATS", [*formats.FILE_FORMATS, record])

    truth, missing_mask = np.sin(np.arange(200) / 9), np.arange(200) == 90
    np.savetxt(source := tmp_path / "in.toy", np.column_stack((np.where(missing_mask, np.nan, truth), np.zeros(200))))
    assert plan_tasks([tmp_path], tmp_path / "batch", None) == [(source, tmp_path / "batch" / "in.toy")]
    for output in tmp_path / "out.toy", tmp_path / "out.csv":
        fill_file(source, output, FillOptions())
        repaired_block = files.read_file(output)
        assert np.array_equal(repaired_block.flags[:, 0], FILLED * missing_mask)
        assert np.array_equal(repaired_block.samples[~missing_mask, 0], truth[~missing_mask])
        assert repaired_block.samples[90, 0] == pytest.approx(truth[90], abs=0.01)


@pytest.mark.parametrize("file_format", formats.FILE_FORMATS, ids=lambda file_format: file_format.suffixes[0])
def test_every_handler_of_a_format_can_be_loaded(file_format):
    handlers = file_format.reader, file_format.writer, file_format.stream_writer, *file_format.rewriters.values()
    assert all(callable(formats.load_handler(handler)) for handler in handlers if handler)


def test_registry_imports_no_format_library():
    script = "import sys, streamer.files; print({'duckdb', 'soundfile', 'netCDF4', 'rasterio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_output_that_needs_a_rewriter_is_refused_for_other_inputs(tmp_path):
    np.save(tmp_path / "in.npy", np.ones(5))
    with pytest.raises(InputError, match=r"out.parquet: cannot write in.npy as this file type; .* \.csv"):
        fill_file(tmp_path / "in.npy", tmp_path / "out.parquet", FillOptions("sensors"))
