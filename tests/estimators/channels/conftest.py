import numpy as np
import pytest

import streamer
from streamer.repair.offline import RepairedArrays


def repair_offline(samples, profile="sensors", **settings):
    result = streamer.fill(samples, profile=profile, **settings)
    return RepairedArrays(result.values, result.flags, result.std, notes=result.diagnostics["notes"])


def repair_live(samples, profile="sensors", lookahead=12, times=None, **settings):
    channel_count = samples.shape[1] if samples.ndim == 2 else 1
    stream = streamer.Reconstructor(profile, channels=channel_count, lookahead=lookahead, **settings)
    spans = [slice(start, start + 7) for start in range(0, len(samples), 7)]
    results = [stream.process(samples[span], times=None if times is None else times[span]) for span in spans]
    results.append(stream.flush())
    notes = {note.text for result in results for note in result.diagnostics.channel_notes}
    arrays = (np.concatenate([getattr(result, name) for result in results]) for name in ("values", "flags", "std"))
    return RepairedArrays(*arrays, notes=notes)


@pytest.fixture(params=[repair_offline, repair_live], ids=["offline", "live"])
def repair(request):
    """Repairs an array offline, or live with enough lookahead to see the end of each gap."""
    return request.param
