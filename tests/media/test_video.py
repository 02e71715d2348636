from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tpcnet import Enhancer
from tpcnet.core.pixels import from_unit, psnr, to_unit
from tpcnet.media.gamut import space_of_codes
from tpcnet.parity.probes import dark_photo

QUICK = ("--backend", "onnxruntime")
TIMES = [0, 40, 80, 200, 240, 500]  # milliseconds: a variable rate
SUBTITLES = "1\n00:00:00,100 --> 00:00:00,300\nNuit é\n\n"
TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")


def make(path, *, codec="libx264", pixels="yuv420p", tags=(1, 1, 1, 1), yuv=None, **extras):
    """`yuv` fills every frame with one colour."""
    with av.open(path, "w") as file:
        file.metadata["title"] = "夜"
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        video = file.add_stream(codec, 25, {"crf": "4"} | quiet)
        context, (height, width) = video.codec_context, extras.get("size", (48, 64))
        context.width, context.height, context.pix_fmt = width, height, pixels
        video.time_base = context.time_base = Fraction(1, 1000)
        for tag, value in zip(TAGS, tags, strict=True):
            setattr(context, tag, value)
        video.set_display_rotation(extras.get("rotation", 0))
        sounds = []
        for language in extras.get("languages", []):
            sounds.append(file.add_stream("aac", 16000, layout="mono"))
            sounds[-1].metadata["language"] = language
        if extras.get("subtitles"):
            file.add_attachment("font.ttf", "font/ttf", b"glyphs")
            span = {"start": 0, "end": 300, "time_base": Fraction(1, 1000)}
            file.set_chapters([span | {"id": 1, "metadata": {"title": "One"}}])
            Path("a.srt").write_text(SUBTITLES, "utf-8")
            with av.open("a.srt") as text:
                track = file.add_stream_from_template(text.streams[0])
                for packet in filter(lambda each: each.size, text.demux()):
                    packet.stream = track
                    file.mux(packet)
        for index, sound in enumerate(sounds):
            tone = np.sin(np.arange(8000, dtype=np.float32) * 0.1 * (index + 1))[None]
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            file.mux([*sound.encode(frame), *sound.encode(None)])
        for time in extras.get("times", TIMES):
            frame = av.VideoFrame.from_ndarray(
                np.roll(dark_photo((height, width), 2), time, 1), "rgb24"
            )
            frame = frame.reformat(format=pixels, dst_color_range=tags[1])
            for plane, value in zip(frame.planes, yuv or (), strict=False):
                np.frombuffer(plane, np.uint16 if "10" in pixels else np.uint8)[:] = value
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            file.mux(video.encode(frame))
        file.mux(video.encode(None))


def contents(path):
    with av.open(path) as file:
        frames, tracks = [], {}
        for packet in file.demux():
            if packet.stream.type == "video":
                frames += packet.decode()
            elif packet.size:
                key = packet.stream.index, packet.stream.type, packet.stream.language
                tracks.setdefault(key, []).append((packet.pts * packet.time_base, bytes(packet)))
        chapters = [chapter["metadata"] for chapter in file.chapters()]
        attached = [stream.data for stream in file.streams.attachments]
        return frames, tracks, file.metadata.get("title"), chapters, attached


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mov"])
def test_timestamps_tracks_and_rotation_are_kept(cli, name):
    make(name, languages=["eng", "fra"], subtitles=name == "a.mkv", rotation=90)
    result = cli("enhance", name, *QUICK)
    assert result.status == 0, result.err
    (dark, *before), (bright, *after) = contents(name), contents(f"enhanced/{name}")
    assert after == before
    assert len(after[0]) == 2 + (name == "a.mkv")
    assert [frame.time for frame in bright] == [frame.time for frame in dark]
    assert len(bright) == len(TIMES)
    assert bright[0].rotation == dark[0].rotation == 90
    assert (
        bright[0].to_ndarray(format="rgb24").mean() > 2 * dark[0].to_ndarray(format="rgb24").mean()
    )
    assert "already done" in cli("enhance", name, *QUICK).out


@pytest.mark.parametrize(
    ("codec", "pixels", "tags"),
    [
        ("libx264", "yuv420p", (1, 1, 1, 1)),
        ("libx264", "yuv420p", (6, 2, 6, 6)),
        ("libx264", "yuv444p", (1, 2, 1, 13)),
        ("libx265", "yuv420p10le", (9, 1, 9, 14)),
    ],
)
def test_colours_go_by_their_tags_and_tags_and_depth_are_kept(
    cli, monkeypatch, codec, pixels, tags
):
    scale, seen = 4 if "10" in pixels else 1, []
    yuv = [90 * scale + scale // 4, 110 * scale, 160 * scale]
    make("a.mp4", codec=codec, pixels=pixels, tags=tags, yuv=yuv)
    monkeypatch.setattr(
        Enhancer, "frames", lambda _, frames, **__: (seen.append(each) or each for each in frames)
    )
    assert cli("enhance", "a.mp4", "-o", "b.mp4", *QUICK).status == 0

    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[tags[0]]
    black, spans = ((16, (219, 224, 224)), (0, (255, 255, 255)))[tags[1] - 1]
    y, u, v = (np.array(yuv) / scale - (black, 128, 128)) / spans
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = r, (y - red * r - blue * b) / (1 - red - blue), b
    stored = from_unit(np.array([[expected]]), np.uint16)
    expected = space_of_codes(*tags[2:], "a.mp4").to_srgb(stored)
    assert np.abs(to_unit(seen[0])[20, 20] - to_unit(expected)).max() < 1 / 255

    dark, bright = (contents(name)[0][0] for name in ("a.mp4", "b.mp4"))
    assert [getattr(bright, tag) for tag in TAGS] == list(tags)
    assert bright.format.name == dark.format.name
    found = [np.frombuffer(plane, f"u{1 + scale // 4}")[10] for plane in bright.planes]
    assert np.abs(np.array(found, int) - yuv).max() <= 1


def test_a_title_that_is_not_utf_8_is_kept_byte_for_byte(cli):
    make("a.mp4")
    latin = "été".encode("latin-1")
    Path("a.mp4").write_bytes(Path("a.mp4").read_bytes().replace("夜".encode(), latin))
    result = cli("enhance", "a.mp4", "-o", "b.mp4", *QUICK)
    assert result.status == 0, result.err
    assert contents("b.mp4")[2].encode("utf-8", "surrogateescape") == latin


@pytest.mark.parametrize("output", ["b.webm", "b.avi", "b.ts"])
def test_other_containers_and_odd_sizes(cli, output):
    make("a.mkv", codec="libvpx-vp9", size=(47, 63), times=range(0, 120, 40))
    result = cli("enhance", "a.mkv", "-o", output, *QUICK)
    assert result.status == 0, result.err
    assert [(frame.height, frame.width) for frame in contents(output)[0]] == 3 * [(47, 63)]


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "written"),
    [
        ("a.avi", "mjpeg", "yuvj422p", "h264"),
        ("a.avi", "libx264", "yuv420p", "h264"),
        ("a.ts", "mpeg2video", "yuv420p", "h264"),
        ("a.mov", "prores_ks", "yuv422p10le", "prores"),
        ("a.mkv", "ffv1", "bgr0", "ffv1"),
    ],
)
def test_cameras_and_editors_codecs(cli, name, codec, pixels, written):
    with av.open(name, "w") as file:
        stream = file.add_stream(codec, 25, width=64, height=48)
        stream.codec_context.pix_fmt = pixels
        for gain in range(2, 8):
            frame = av.VideoFrame.from_ndarray(dark_photo((48, 64), gain), "rgb24")
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    result = cli("enhance", name, "--strength", 0, *QUICK)
    assert result.status == 0, result.err
    dark, copy = (contents(each)[0] for each in (name, f"enhanced/{name}"))
    for before, after in zip(dark, copy, strict=True):
        assert psnr(before.to_ndarray(format="rgb24"), after.to_ndarray(format="rgb24")) > 33
    assert np.allclose(np.diff([frame.time for frame in copy]), 0.04)
    with av.open(f"enhanced/{name}") as file:
        assert file.streams.video[0].codec_context.codec.canonical_name == written


def test_what_cannot_be_done_is_named_and_leaves_no_file(cli):
    make("hdr.mp4", codec="libx265", pixels="yuv420p10le", tags=(9, 1, 9, 18))
    make("clear.mkv", codec="libvpx-vp9", pixels="yuva420p")
    make("long.mkv", times=range(0, 6000, 500))
    make("long.ts", times=range(0, 6000, 500))
    Path("joined.ts").write_bytes(2 * Path("long.ts").read_bytes())
    Path("list.mp4").write_text("ffconcat version 1.0\nfile long.mkv\n")
    cases = {
        ("hdr.mp4", "out.mp4"): "is HDR (HLG)",
        ("clear.mkv", "out.mp4"): "cannot hold the transparency",
        ("joined.ts", "out.ts"): "go back at",
        ("list.mp4", "out.mp4"): "no video",
    }
    for (source, output), message in cases.items():
        result = cli("enhance", source, "-o", f"out/{output}", "--strength", 0, *QUICK)
        assert (result.status, message in result.err) == (1, True), result.err
    assert not list(Path("out").iterdir())


@pytest.fixture(scope="module")
def enhancer():
    return Enhancer(backend="openvino", precision="fp32")


def noisy(scene, count):
    rng = np.random.default_rng(0)
    return [
        (scene + rng.normal(0, 2, scene.shape)).clip(0).round().astype("u1") for _ in range(count)
    ]


@pytest.mark.slow
def test_a_still_noisy_scene_flickers_at_most_a_third_as_much(enhancer):
    frames = noisy(dark_photo((96, 128)), 30)
    flicker = [
        np.diff([frame.mean() for frame in enhancer.frames(frames, steady=steady)]).std()
        for steady in (False, True)
    ]
    assert flicker[0] > 3 * flicker[1]


@pytest.mark.slow
def test_a_cut_has_no_lag_and_motion_no_ghost(enhancer):
    scene = dark_photo((96, 128))
    moving = [scene.copy() for _ in range(8)]
    for index, frame in enumerate(moving):
        frame[40:52, 12 * index : 12 * index + 12] = 30
    other = 3 * scene[::-1, ::-1, ::-1]
    results = list(enhancer.frames([*moving, other, dark_photo((32, 32))]))
    assert min(map(psnr, results[:8], map(enhancer, moving))) > 36
    assert psnr(results[7][40:52, 72:84], enhancer(moving[7])[40:52, 72:84]) > 33
    assert psnr(results[8], enhancer(other)) > 60
    assert psnr(results[9], enhancer(dark_photo((32, 32)))) > 60


@pytest.mark.parametrize("steady", [False, True])
def test_frames_are_taken_one_at_a_time(enhancer, steady):
    frames = iter(5 * [dark_photo((32, 32))])
    next(enhancer.frames(frames, steady=steady))
    assert len(list(frames)) == 4
