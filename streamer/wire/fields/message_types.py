"""Separates the messages of a feed by their field `type`, and then those of each type by their series."""

from streamer import limits
from streamer.errors import MalformedPacket
from streamer.wire.fields import FieldOptions
from streamer.wire.fields.series import Record, SeriesSplitter

_TYPE_FIELD, _UNTYPED_NAME = "type", "untyped"


class TypeSplitter:
    """The series of the first type are named as if there were no types. Those of the others are `TYPE` and `TYPE.ID`."""

    def __init__(self, options: FieldOptions) -> None:
        self._options, self.unselected_types = options, set[str]()
        self._has_types = _TYPE_FIELD not in (options.id_column or "").split("+")
        self._splitters: dict[str, SeriesSplitter] = {}  # by type, in order of arrival

    @property
    def main_name(self) -> str:
        """The id of the first series, or else its type. A selection by either matches it."""
        for type_name, splitter in self._splitters.items():
            if self._options.selected_stream in (type_name, splitter.main_name):
                return self._options.selected_stream or ""
            return splitter.main_name if splitter.has_id or not type_name else type_name
        return ""

    def split_record(self, record: Record) -> list[tuple[str, Record]]:
        """Return the records whose series is now known, each with its stream's name."""
        has_type = self._has_types and type(record.fields.get(_TYPE_FIELD)) is str
        type_name = record.fields.pop(_TYPE_FIELD)[: limits.MAX_NAME_BYTES] if has_type else ""
        if type_name and self._options.selected_type not in (None, type_name):
            if len(self.unselected_types) < limits.MAX_STREAMS:
                self.unselected_types.add(type_name)
            return []
        if type_name not in self._splitters:
            if len(self._splitters) >= limits.MAX_STREAMS:
                raise MalformedPacket(f"the feed has over {limits.MAX_STREAMS} types")
            self._splitters[type_name] = SeriesSplitter(self._options)
        return self._add_type_name(type_name, self._splitters[type_name].split_record(record))

    def flush_records(self) -> list[tuple[str, Record]]:
        """Return the held records, because the feed has ended."""
        return [
            entry
            for type_name, splitter in self._splitters.items()
            for entry in self._add_type_name(type_name, splitter.flush_records())
        ]

    def _add_type_name(self, type_name: str, records: list[tuple[str, Record]]) -> list[tuple[str, Record]]:
        if type_name == next(iter(self._splitters)):
            return records
        return [(".".join(filter(None, (type_name or _UNTYPED_NAME, name))), record) for name, record in records]
