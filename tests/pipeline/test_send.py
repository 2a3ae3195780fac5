import socket

import numpy as np
import pytest
import soundfile

from tests.loopback import run_in_thread, send_file


@pytest.mark.parametrize(("file_name", "expected_packet_count"), [("slow.wav", 2), ("series.npy", 200)])
def test_default_packet_has_128_frames_of_audio_at_any_rate_and_otherwise_one(
    tmp_path, file_name, expected_packet_count
):
    soundfile.write(tmp_path / "slow.wav", np.zeros(200), 50)
    np.save(tmp_path / "series.npy", np.zeros(200))
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        url = f"udp://127.0.0.1:{receiver.getsockname()[1]}?format=native"
        assert send_file(tmp_path / file_name, url, speed=1000).packets == expected_packet_count


@pytest.mark.parametrize("packet_frames", [1, 4])
def test_gap_at_the_end_of_a_series_is_not_filled_from_the_next(tmp_path, url, packet_frames):
    rows = [
        f"{i},{name},{'' if i == 9 else level + i / 8}" for name, level in (("a", 1), ("b", 500)) for i in range(10)
    ]
    (tmp_path / "in.csv").write_text("\n".join(["t,station,temp", *rows]))
    with run_in_thread(url, tmp_path / "out.npy", "sensors") as live_run:
        send_file(tmp_path / "in.csv", url, packet=packet_frames)
    temperatures = np.load(tmp_path / "out.npy")
    assert live_run.get_stats()["sessions"] == 2 and len(temperatures) == 20 and not temperatures[9] > 3
