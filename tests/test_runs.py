from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from streamer.runs import find_channel_runs


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=9)))
def test_runs_equal_those_of_groupby(mask):
    expected = []
    for channel, column in enumerate(mask.T):
        for is_set, group in groupby(range(len(column)), column.__getitem__):
            frames = list(group)
            expected += [(channel, frames[0], frames[-1] + 1)] * int(is_set)
    assert list(map(tuple, np.transpose(find_channel_runs(mask)).tolist())) == expected
