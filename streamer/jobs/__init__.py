"""Offline jobs, which read files and write files."""

from collections.abc import Callable

type ProgressCallback = Callable[[float, float], None]
"""Called with the completed and the total amount of work."""
