from streamer.receiver.sequence_tracker import SequenceTracker
from streamer.receiver.stats import StreamStats


def test_reordered_packet_is_distinguished_from_duplicate_in_long_lossy_session():
    stats = StreamStats()
    tracker = SequenceTracker(0, stats)
    for number in range(0, 70_001, 1000):
        tracker.record_arrival(tracker.compute_offset(number))
    assert [tracker.record_arrival(tracker.compute_offset(number)) for number in (60_500, 60_500, 60_000)] == [
        True,
        False,
        False,
    ]
    assert (stats.packets_received, stats.packets_lost, stats.packets_duplicated) == (72, 70_001 - 72, 2)
