"""Names the files to which the parts or streams of one input are written."""

import re
from collections.abc import Collection
from pathlib import Path

_MAX_NAME_LENGTH = 100


def make_part_path(output: Path, part_name: str, used_paths: Collection[Path] = ()) -> Path:
    """Return `output` with the sanitised `part_name` before its suffix: /imu/data makes out.csv out.imu_data.csv.

    Underscores are appended until the path differs from each of `used_paths`, even on a file system that ignores case.
    """
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", part_name.strip("/]"))[:_MAX_NAME_LENGTH] or "_"
    used_stems = {path.stem.lower() for path in used_paths}
    while f"{output.stem}.{name}".lower() in used_stems:
        name += "_"
    return output.with_stem(f"{output.stem}.{name}")
