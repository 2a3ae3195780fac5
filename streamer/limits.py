"""The maximum sizes of input, each well above practical use. `docs/limits.md` lists them."""

MAX_MESSAGE_BYTES = 16 << 20
MAX_CHANNELS = 32_768
MAX_AUDIO_CHANNELS = 256
MAX_AUDIO_RATE = 768_000
MAX_SENSOR_CHANNELS = 1024
MAX_STREAMS = 256
MAX_NAME_BYTES = 255
MAX_RATE = 100e6
MAX_QUEUE_BYTES = 256 << 20
MAX_OUTAGE_SAMPLES = 1 << 28
"""The maximum outage that is written to the output, in frames times channels. A longer one restarts the stream."""
MAX_FILE_BYTES = 64 << 30
"""The decompressed size of a file."""
MAX_MOSAIC_SAMPLES = 1024
"""The size of a mosaic that has an eigenbasis."""
MAX_HISTORY_FRAMES = 1 << 20
"""The frames that an online estimator stores to fit its model."""
MAX_FILE_CHANNELS = 1 << 18
"""The width of a file: the cells in a row of a grid, or the samples in a ping."""
MAX_ROW_BYTES = 4 << 20
"""One row of a text table."""
MAX_LATENCY_SECONDS = 60.0
MAX_SETTINGS_BYTES = 1 << 20
"""A settings or SDP file."""
MAX_CURVE_POINTS = 1_000_000
"""The length of one curve segmented from a series."""
MAX_CURVE_VALUES = 20_000_000
"""Curves times points, in one estimate."""
MAX_SURFACE_MOSAIC_SIDE = 16
"""Either side of a swath's or a grid's mosaic."""
