"""`streamer fill` on each format against a plain copy, and the cost of `fill` and `curves` as the input grows tenfold.

Every measurement is of a new process, start-up included. The baselines read and write with the libraries that streamer
uses. Each comparison takes the fastest of three interleaved runs on each side.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import rasterio
import soundfile
import xarray

from tools.bench import BenchmarkRow

type InputWriter = Callable[[Path, int, float], None]
"""Writes a file, given its path, its approximate sample count and the fraction of samples that are missing."""

# In these scripts, `source` and `output` are the last two command-line arguments.
_STREAMER_SCRIPT = "from streamer.cli import main; main()"
_PRINT_PEAK_MEMORY_SCRIPT = (
    "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
)
_COPY_AUDIO_SCRIPT = "import soundfile; soundfile.write(output, *soundfile.read(source, dtype='int16'))"
_COPY_TABLE_SCRIPT = "import duckdb; duckdb.sql(f\"SET threads = 1; COPY (FROM '{source}') TO '{output}'\")"
_COPY_SCRIPTS = {
    ".wav": _COPY_AUDIO_SCRIPT,
    ".flac": _COPY_AUDIO_SCRIPT,
    ".csv": _COPY_TABLE_SCRIPT,
    ".parquet": _COPY_TABLE_SCRIPT,
    ".npy": "import numpy; numpy.save(output, numpy.load(source))",
    ".nc": """
import netCDF4
reader, writer = netCDF4.Dataset(source), netCDF4.Dataset(output, "w")
writer.createDimension("time", len(reader["time"]))
for name, variable in reader.variables.items():
    writer.createVariable(name, variable.dtype, "time")[:] = variable[:]
writer.close()
""",
    ".tif": """
import rasterio
with rasterio.open(source) as reader, rasterio.open(output, "w", **reader.profile) as writer:
    writer.write(reader.read())
""",
}
_DECODE_SCRIPTS = {
    "iver2_sidescan.xtf": """
import pyxtf, numpy
pings = [numpy.concatenate(packet.data) for packet in pyxtf.xtf_read(source)[1][0]]
""",
    "em302_deep.gsf": """
from GSFU.gsfu import gsf
pings = [record[2]["Beams"]["Depth_m"] for record in gsf(source).iter_records(2)]
""",
    "em2040_shallow.kmall": """
import KMALL
reader = KMALL.kmall(source)
reader.index_file()
offsets = reader.Index[reader.Index.MessageType == "b'#MRZ'"].ByteOffset
pings = [reader.FID.seek(offset) and reader.read_EMdgmMRZ()["sounding"]["z_reRefPoint_m"][:512] for offset in offsets]
""",
}
_WRITE_PINGS_SCRIPT = """
import netCDF4, numpy
pings, writer = numpy.array(pings), netCDF4.Dataset(output, "w")
for name, size in zip("yx", pings.shape):
    writer.createDimension(name, size)
writer.createVariable("z", pings.dtype, ("y", "x"))[:] = pings
writer.close()
"""
_XTF_HEADER_BYTES = 1024
_CHANNEL_COUNT, _WIDE_ROW_COUNT, _DEPTH_COUNT = 4, 300, 100
_ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # as the command sets it, so that start-up is comparable


def _measure_script(script: str, *arguments: object) -> tuple[float, float]:
    """Run `script` in a new interpreter, and return its CPU time in seconds and its peak memory in megabytes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    code = f"{_PRINT_PEAK_MEMORY_SCRIPT}\nimport sys; source, output = sys.argv[-2:]\n{script}"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    peak_kb = subprocess.run(command, check=True, capture_output=True, text=True, env=_ENVIRONMENT).stdout.split()[-1]
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, int(peak_kb) / 1024


def _measure_command(command: str, source: Path, output: Path) -> tuple[float, float]:
    profile_option = ["--profile", "grid"] * (source.suffix == ".npy")
    return _measure_script(_STREAMER_SCRIPT, command, *profile_option, source, output)


def _compare_with_baseline(case: str, baseline_script: str, source: Path, output: Path) -> BenchmarkRow:
    timings = [
        (_measure_command("fill", source, output)[0], _measure_script(baseline_script, source, output)[0])
        for _ in range(3)
    ]
    seconds, baseline_seconds = np.min(timings, axis=0)
    return BenchmarkRow(case, "CPU s", seconds, "read and write", baseline_seconds)


def _create_input_writers(data_directory: Path, rng: np.random.Generator) -> dict[str, InputWriter]:
    music, rate = soundfile.read(data_directory / "music" / "orchestra.flac", dtype="int16")

    def add_gaps(values: np.ndarray, missing_fraction: float) -> np.ndarray:
        values[rng.random(values.shape, np.float32) < missing_fraction] = np.nan
        return values

    def write_audio(path: Path, sample_count: int, missing_fraction: float) -> None:
        packets = np.resize(music.ravel(), (sample_count // 128, 128))
        packets[rng.random(len(packets)) < missing_fraction] = 0
        soundfile.write(path, packets.ravel(), rate)

    def make_series(sample_count: int, missing_fraction: float) -> dict[str, np.ndarray]:
        times = np.arange(sample_count // _CHANNEL_COUNT) / 25
        signals = (np.sin(times / (3 + i)) * 5 + rng.normal(0, 0.02, len(times)) for i in range(_CHANNEL_COUNT))
        return {"time": times} | {
            f"sensor_{i}": add_gaps(signal.round(3), missing_fraction) for i, signal in enumerate(signals)
        }

    def write_table(path: Path, sample_count: int, missing_fraction: float) -> None:
        series = make_series(sample_count, missing_fraction)
        duckdb.connect().register("series", series).execute(f"COPY series TO '{path}'")

    def write_netcdf(path: Path, sample_count: int, missing_fraction: float) -> None:
        series = make_series(sample_count, missing_fraction)
        xarray.Dataset({name: ("time", values) for name, values in series.items()}).to_netcdf(path)

    def make_seabed(sample_count: int, missing_fraction: float) -> np.ndarray:
        axis = np.arange(round(sample_count**0.5), dtype=np.float32)
        depths = 40 + 3 * np.sin(axis / 37)[:, None] * np.cos(axis / 23) + np.sin(axis / 5 + axis[:, None] / 9)
        return add_gaps(depths + 0.05 * rng.standard_normal(depths.shape, np.float32), missing_fraction)

    def write_raster(path: Path, sample_count: int, missing_fraction: float) -> None:
        depths, transform = make_seabed(sample_count, missing_fraction), rasterio.Affine(2, 0, 5e5, 0, -2, 6e6)
        with rasterio.open(path, "w", "GTiff", *depths.shape, 1, "EPSG:32631", transform, "float32") as file:
            file.write(depths, 1)

    def write_array(path: Path, sample_count: int, missing_fraction: float) -> None:
        np.save(path, make_seabed(sample_count, missing_fraction))

    writers = write_audio, write_audio, write_table, write_table, write_array, write_netcdf, write_raster
    return dict(zip(_COPY_SCRIPTS, writers, strict=True))


def _write_wide_series(rng: np.random.Generator, path: Path, sample_count: int, missing_fraction: float) -> None:
    rows, columns = np.arange(_WIDE_ROW_COUNT)[:, None], np.arange(sample_count // _WIDE_ROW_COUNT)
    values = np.sin(rows / 9 + columns / 30) + rng.normal(0, 0.02, (_WIDE_ROW_COUNT, len(columns)))
    values[rng.random(values.shape) < missing_fraction] = np.nan
    np.savetxt(path, values, "%.3f", ",", header=",".join(f"sensor_{column}" for column in columns), comments="")


def _write_casts(rng: np.random.Generator, path: Path, sample_count: int, missing_fraction: float) -> None:
    """Write temperature profiles with a thermocline. Every second one is truncated; `missing_fraction` is ignored."""
    depths, shape = np.arange(_DEPTH_COUNT), (max(sample_count // _DEPTH_COUNT, 20), 1)
    values = rng.normal(12, 1, shape) - 3 * np.tanh((depths - rng.normal(45, 8, shape)) / 10)
    values += rng.normal(0, 0.05, values.shape)
    values[::2][depths > rng.integers(30, 90, shape)[::2]] = np.nan
    np.savetxt(path, values, "%.3f", ",", header=",".join(map(str, depths)), comments="")


def run_suite(data_directory: Path, seed: int) -> Iterator[BenchmarkRow]:
    writers = _create_input_writers(data_directory, rng := np.random.default_rng(seed))
    write_wide_series, write_casts = partial(_write_wide_series, rng), partial(_write_casts, rng)
    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        yield from _measure_complete_files(temp_directory, writers)
        yield from _measure_vendor_files(temp_directory, data_directory)
        for case, command, suffix, write_input, sample_count in (
            ("4,000 by 4,000 grid, 1% missing", "fill", ".tif", writers[".tif"], 4000 * 4000),
            ("series of ten million rows, 1% missing", "fill", ".csv", writers[".csv"], 10_000_000 * _CHANNEL_COUNT),
            ("series of 2,048 columns, 1% missing", "fill", ".csv", write_wide_series, 2048 * _WIDE_ROW_COUNT),
            ("six minutes of audio, 1% missing", "fill", ".wav", writers[".wav"], 16_000_000),
            ("`curves` on 2,000 casts, half of them truncated", "curves", ".csv", write_casts, 2000 * _DEPTH_COUNT),
        ):
            yield from _measure_scaling(case, command, temp_directory / f"in{suffix}", write_input, sample_count)


def _measure_complete_files(temp_directory: Path, writers: dict[str, InputWriter]) -> Iterator[BenchmarkRow]:
    for suffix, write_input in writers.items():
        source = temp_directory / f"in{suffix}"
        output = temp_directory / f"out{suffix[1:]}{suffix}"  # distinct stems, so that the sidecars do not conflict
        for sample_count in (100_000, 16_000_000):
            write_input(source, sample_count, 0)
            case = f"{suffix}, {sample_count:,} samples, none missing"
            yield _compare_with_baseline(case, _COPY_SCRIPTS[suffix], source, output)


def _measure_vendor_files(temp_directory: Path, data_directory: Path) -> Iterator[BenchmarkRow]:
    for name, decode_script in _DECODE_SCRIPTS.items():
        source, output = temp_directory / name, temp_directory / "out.nc"
        content = (data_directory / "vendor" / name).read_bytes()
        is_sidescan = name.endswith(".xtf")
        for copy_count in (1, 20):
            source.write_bytes(content + content[_XTF_HEADER_BYTES * is_sidescan :] * (copy_count - 1))
            case = f"{copy_count} of {name}, {'none missing' if is_sidescan else 'rejected beams filled'}"
            yield _compare_with_baseline(case, decode_script + _WRITE_PINGS_SCRIPT, source, output)


def _measure_scaling(
    case: str, command: str, source: Path, write_input: InputWriter, max_sample_count: int
) -> Iterator[BenchmarkRow]:
    costs = []
    for sample_count in (max_sample_count // 1000, max_sample_count // 10, max_sample_count):  # the first run compiles
        write_input(source, sample_count, 0.01)
        costs.append(_measure_command(command, source, source.with_stem("scaled")))
    for unit, small_cost, large_cost in zip(("CPU s", "peak MB"), *costs[1:], strict=True):
        yield BenchmarkRow(case, unit, large_cost, "a tenth of the input", small_cost)
