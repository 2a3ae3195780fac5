"""Counts a session's received, lost, reordered and duplicate packets from their sequence numbers."""

from streamer.receiver.stats import StreamStats

_HISTORY_PACKETS = 1 << 15  # a packet that is reordered by more than this may be counted as a duplicate


class SequenceTracker:
    """Tracks unwrapped sequence numbers, counted from `first_sequence_number`, the first one received."""

    def __init__(self, first_sequence_number: int, stats: StreamStats) -> None:
        self._origin, self._stats = first_sequence_number, stats
        self._lowest_number = self.next_number = 0
        self._missing_numbers: set[int] = set()

    def compute_offset(self, sequence_number: int) -> int:
        """Return `sequence_number` minus the next expected one, as a signed 32-bit difference."""
        return (sequence_number - self._origin - self.next_number + 2**31) % 2**32 - 2**31

    def extend_range(self, sequence_offset: int) -> None:
        """Extend the range of numbers known to be sent, up or down to `sequence_offset`. Count the new ones as lost."""
        unwrapped_number = self.next_number + sequence_offset
        if sequence_offset > 0:
            skipped_numbers, self.next_number = range(self.next_number, unwrapped_number), unwrapped_number
        elif unwrapped_number < self._lowest_number:
            skipped_numbers, self._lowest_number = range(unwrapped_number, self._lowest_number), unwrapped_number
        else:
            return
        self._stats.packets_lost += len(skipped_numbers)
        self._missing_numbers.update(skipped_numbers[-_HISTORY_PACKETS:])
        if len(self._missing_numbers) > 2 * _HISTORY_PACKETS:
            self._missing_numbers = {
                number for number in self._missing_numbers if number >= self.next_number - _HISTORY_PACKETS
            }

    def record_arrival(self, sequence_offset: int) -> bool:
        """Count the packet at `sequence_offset`, and return False if it is a duplicate."""
        stats, unwrapped_number = self._stats, self.next_number + sequence_offset
        self.extend_range(sequence_offset)
        if sequence_offset >= 0:
            self.next_number += 1
        elif unwrapped_number in self._missing_numbers:
            self._missing_numbers.remove(unwrapped_number)
            stats.packets_lost -= 1
            stats.packets_reordered += 1
        else:
            stats.packets_duplicated += 1
            return False
        stats.packets_received += 1
        return True
