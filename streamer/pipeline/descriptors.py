"""Checks at start-up that a run can open its file descriptors, most of which it needs only once packets arrive."""

import os
import sys
from collections.abc import Collection
from pathlib import Path

from streamer.errors import InputError
from streamer.files.formats import find_output_format
from streamer.transports.endpoint import Endpoint

if sys.platform != "win32":
    import resource

_RESERVED_COUNT = 24  # for the standard streams, imports, the kernel cache, the recording, the statistics and metrics
_FILE_COUNT = 4  # the file, two locks, and its originals or its FLAC header; sidecars are additional
_MAX_SOFT_LIMIT = 1 << 16


def check_descriptor_limit(sources: Collection[Endpoint], targets: Collection[Endpoint]) -> None:
    """Raise `InputError` if the process may not open enough descriptors for `sources` and `targets`."""
    if sys.platform == "win32":
        return
    endpoints = [*{source.url: source for source in sources}.values(), *targets]
    required_count = _RESERVED_COUNT + sum(map(_count_descriptors, endpoints))
    if required_count > (limit := os.sysconf("SC_OPEN_MAX")):
        raise InputError(
            f"this run needs up to {required_count} file descriptors, but the limit is {limit}: "
            "raise it with `ulimit -n`, or with LimitNOFILE in a systemd unit"
        )


def raise_descriptor_limit() -> None:
    """Raise the soft limit, which is commonly 1,024, towards the hard limit. A feed may reveal hundreds of streams."""
    if sys.platform != "win32":
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, _MAX_SOFT_LIMIT)), hard_limit))


def _count_descriptors(endpoint: Endpoint) -> int:
    if endpoint.is_file:
        return _FILE_COUNT + len(find_output_format(Path(endpoint.url)).sidecars)
    return endpoint.transport.descriptor_count
