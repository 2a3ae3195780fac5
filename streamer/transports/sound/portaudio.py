"""Lists and looks up sound cards through PortAudio."""

from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from streamer.errors import InputError, StreamerError, escape_text
from streamer.transports.endpoint import Endpoint

type Direction = Literal["input", "output"]


class DeviceInfo(NamedTuple):
    number: int
    name: str
    host_api: str
    """ALSA, JACK, Core Audio and so on."""
    max_input_channels: int
    max_output_channels: int
    default_rate: float

    def __str__(self) -> str:
        return f'the sound card "{escape_text(self.name)}"'

    def check_channel_count(self, direction: Direction, channel_count: int) -> None:
        max_channels = self.max_input_channels if direction == "input" else self.max_output_channels
        if channel_count > max_channels:
            raise InputError(f"{self} has {max_channels} {direction} channels, and {channel_count} are needed")


def import_sounddevice() -> Any:
    """Return the `sounddevice` module, whose import fails if PortAudio is not installed."""
    try:
        import sounddevice
    except OSError as error:
        raise InputError(
            "sound cards need the PortAudio library: on Debian or Ubuntu, run apt install libportaudio2"
        ) from error
    except Exception as error:  # PortAudioError, which cannot be referenced after a failed import
        raise StreamerError(f"PortAudio failed to initialise: {error}") from error
    return sounddevice


def list_devices() -> list[DeviceInfo]:
    return [_make_device_info(properties) for properties in import_sounddevice().query_devices()]


def find_device(endpoint: Endpoint, direction: Direction) -> DeviceInfo:
    """Return the device for `device:NAME`. NAME is a number, a substring of a name, or empty for the default."""
    sounddevice, name = import_sounddevice(), unquote(endpoint.address)
    try:
        return _make_device_info(sounddevice.query_devices(int(name) if name.isdecimal() else name or None, direction))
    except (ValueError, OverflowError, sounddevice.PortAudioError) as error:
        is_ambiguous = str(error).startswith("Multiple")
        reason = f"several {direction} devices match" if is_ambiguous else f"no such {direction} device"
        raise InputError(f"{endpoint}: {reason}; `streamer devices` lists them") from None


def _make_device_info(properties: dict[str, Any]) -> DeviceInfo:
    return DeviceInfo(
        number=properties["index"],
        name=properties["name"],
        host_api=import_sounddevice().query_hostapis(properties["hostapi"])["name"],
        max_input_channels=properties["max_input_channels"],
        max_output_channels=properties["max_output_channels"],
        default_rate=properties["default_samplerate"],
    )
