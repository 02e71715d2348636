"""Pipes and addresses through the real command. The server is this test's own, on loopback."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest

from tpcnet import Enhancer
from tpcnet.core.pixels import psnr
from tpcnet.parity.probes import dark_photo

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes and signals")

DARK = dark_photo((48, 64), 3)
COMMAND = [sys.executable, "-m", "tpcnet", "enhance"]


def clip(count, container="yuv4mpegpipe", codec="rawvideo", pixels="yuv420p"):
    with av.open(memory := io.BytesIO(), "w", container, {"strict": "unofficial"}) as file:
        stream = file.add_stream(codec, 25, width=64, height=48, pix_fmt=pixels)
        for _ in range(count):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(DARK)))
        file.mux(stream.encode(None))
    return memory.getvalue()


def frames_of(file):
    with av.open(file) as video:
        return list(video.decode(video=0))


def assert_lit(frames, count):
    assert len(frames) == count
    expected = Enhancer()(frames_of(io.BytesIO(clip(1)))[0].to_ndarray(format="rgb24"))
    assert psnr(frames[-1].to_ndarray(format="rgb24"), expected) > 27 > psnr(DARK, expected)


@pytest.fixture
def server():
    """Serves `content`, with its length only at /file."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            running.asked.append(self.path)
            self.send_response(404 if self.path.startswith("/gone") else 200)
            if self.path == "/file":
                self.send_header("Content-Length", len(running.content))
            self.end_headers()
            self.wfile.write(running.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.content = [], b""
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p10le"])
def test_y4m_goes_from_pipe_to_pipe_and_loses_no_frame(tmp_path, pixels):
    done = subprocess.run(
        [*COMMAND, "-", "-o", "-"], input=clip(30, pixels=pixels), capture_output=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert_lit(frames := frames_of(io.BytesIO(done.stdout)), 30)
    assert frames[0].format.name == pixels
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_playable_file_though_the_pipe_is_silent(tmp_path, number):
    os.mkfifo(pipe := tmp_path / "camera")
    command = [*COMMAND, pipe, "-o", tmp_path / "a.mp4"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process, pipe.open("wb") as camera:
        camera.write(clip(60))  # more than a pipe holds, so some frames are done when it returns
        camera.flush()
        process.send_signal(number)
        assert process.wait(60) == 130
        count = int(process.stderr.read().split()[-2])
    assert count > 0
    assert_lit(frames_of(tmp_path / "a.mp4"), count)


def test_a_reader_that_leaves_ends_it_quietly(tmp_path):
    (tmp_path / "a.ts").write_bytes(clip(200, "mpegts", "libx264"))
    command = [*COMMAND, tmp_path / "a.ts", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(9) == b"YUV4MPEG2"
        process.stdout.close()
        assert process.wait(60) == 0
        assert b"error" not in process.stderr.read().lower()


def test_a_stream_keeps_its_newest_frame_and_counts_the_rest(cli, server, monkeypatch):
    server.content = clip(50, "mpegts", "libx264")
    monkeypatch.setattr("tpcnet.cli.live.progress_bar", lambda **_: SlowBar())
    result = cli("enhance", f"{server.url}/camera", "-o", "a.mkv")
    assert "camera broke off" in result.err
    frames = frames_of("a.mkv")
    assert f"enhanced {len(frames)} frames; dropped {50 - len(frames)} to keep up" in result.err
    assert np.isclose(frames[0].time, 0)


class SlowBar(io.StringIO):
    def update(self):
        time.sleep(0.2)


def test_a_file_on_a_server_loses_no_frame(cli, server):
    server.content = clip(12, "matroska", "ffv1")
    assert cli("enhance", f"{server.url}/file", "-o", "a.mkv").status == 0
    assert_lit(frames_of("a.mkv"), 12)


def test_a_playlist_is_not_followed(cli, server):
    header = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n"
    server.content = f"{header}{server.url}/other.ts\n#EXT-X-ENDLIST\n".encode()
    assert cli("enhance", f"{server.url}/list.m3u8", "-o", "a.mkv").status == 1
    assert server.asked == ["/list.m3u8"]


def test_messages_hold_no_password(cli, server):
    address = server.url.replace("//", "//admin:hunter2@")
    result = cli("enhance", f"{address}/gone?token=hunter2", "-o", "a.mkv")
    assert result.status == 1
    assert f"cannot read {server.url}/gone" in result.err
    assert "hunter2" not in result.err


def test_frames_before_a_fault_are_kept(cli, server):
    with av.open(memory := io.BytesIO(), "w", "mpegts") as file:
        stream = file.add_stream("libx264", 25, width=32, height=32)
        file.mux([*stream.encode(av.VideoFrame(32, 32, "yuv420p")), *stream.encode(None)])
    server.content = clip(5, "mpegts", "libx264") + memory.getvalue()
    result = cli("enhance", f"{server.url}/file", "-o", "a.mkv")
    assert (result.status, len(frames_of("a.mkv"))) == (1, 5)
    assert "changes size" in result.err


def test_a_named_pipe_in_a_folder_is_named_and_not_waited_for(cli, tmp_path):
    (tmp_path / "shoot").mkdir()
    os.mkfifo(tmp_path / "shoot/a.jpg")
    assert "is a named pipe" in cli("enhance", "shoot").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-", "give -o - for Y4M"),
        ("a.jpg -o -", "carries one video"),
        ("a.mp4 b.mp4 -o -", "carries one video"),
        ("a.mp4 --live", "is for pipes"),
        ("a.mp4 -o - --compare", "are for files"),
        ("ftp://127.0.0.1/a -o a.mkv", "neither RTSP nor HTTP"),
    ],
)
def test_what_cannot_work_is_refused_at_once(cli, tmp_path, arguments, message):
    assert message in cli("enhance", *arguments.split()).err
    assert not list(tmp_path.iterdir())
