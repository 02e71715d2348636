"""Nothing vanishes or changes without a word. The network is left out, so all else must stay."""

import re
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from tpcnet.errors import ImageError
from tpcnet.media.video import enhance_video

CONTAINERS = ("mp4", "mov", "mkv", "webm", "avi", "ts", "m2ts")
SIDE, FRAMES, FLASH = 32, 50, 40  # from that frame on the picture is light, and a tone sounds
NOISE = np.random.default_rng(0).integers(0, 60, (FRAMES, SIDE, SIDE, 3), np.uint8)
RAMP = np.tile(np.linspace(0, 255, SIDE).round().astype(np.uint8), (SIDE, 1))


@pytest.fixture
def convert(tmp_path, monkeypatch, caplog):
    """Gives the warnings. `convert.seen` is what the network would have got."""
    monkeypatch.chdir(tmp_path)

    def frames(images, steady, bits=None):
        run.seen, run.bits = [], bits
        return (run.seen.append(image) or image for image in images)

    enhancer = SimpleNamespace(frames=frames, runner=SimpleNamespace(takes_only_bytes=False))

    def run(source, output):
        caplog.clear()
        enhance_video(Path(source), Path(output), Path(output), enhancer, True, lambda *_: None)
        return "\n".join(each.message for each in caplog.records if each.levelname == "WARNING")

    return run


def film(path, codec="mpeg4", sound=None, *, kept=range(FRAMES), late=0, options=None, **settings):
    """`sound` is an encoder, its rate and its layout. It starts `late` frames in."""
    with av.open(path, "w", container_options=options or {}) as file:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        video = file.add_stream(codec, 25, {"g": "10"} | quiet | settings, width=SIDE, height=SIDE)
        if sound:
            audio = file.add_stream(sound[0], sound[1], {"strict": "-2"}, layout=sound[2])
        for index in range(FRAMES):
            if index in kept:
                frame = av.VideoFrame.from_ndarray(NOISE[index] + np.uint8(180 * (index >= FLASH)))
                frame.pts, frame.time_base = index, Fraction(1, 25)
                file.mux(video.encode(frame))
            if sound and index >= late:
                ticks = np.arange(count := sound[1] // 25) + index * count
                tone = np.sin(ticks * 2000 / sound[1], dtype=np.float32) * (index >= FLASH) * 0.7
                frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
                frame.sample_rate, frame.pts = sound[1], int(ticks[0])
                frame.time_base = Fraction(1, sound[1])
                file.mux(audio.encode(frame))
        file.mux([*video.encode(None), *(audio.encode(None) if sound else [])])


def watch(path):
    """The number of frames, and how long after the flash the tone starts."""
    count, flash, tone = 0, None, None
    with av.open(path) as file:
        file.flags &= ~av.container.Flags.gen_pts.value
        for frame in file.decode():
            if isinstance(frame, av.VideoFrame):
                count += 1
                if flash is None and frame.to_ndarray(format="gray").mean() > 170:
                    flash = float(frame.best_effort_timestamp * frame.time_base)
            elif tone is None:
                (mono,) = av.AudioResampler("fltp", "mono").resample(frame)
                if len(loud := np.flatnonzero(abs(mono.to_ndarray()[0]) > 0.2)):
                    tone = frame.time + loud[0] / frame.rate
    return count, None if None in (flash, tone) else tone - flash


def samples(path):
    with av.open(path) as file:
        resampler = av.AudioResampler("s32")
        frames = (new for old in file.decode(audio=0) for new in resampler.resample(old))
        return np.concatenate([frame.to_ndarray()[0] for frame in frames])


@pytest.mark.parametrize(
    ("name", "sound", "late", "copied_to"),
    [
        ("a.m2ts", ("pcm_bluray", 48000, "stereo"), 0, {"m2ts"}),
        ("a.mov", ("pcm_alaw", 8000, "mono"), 0, {"mov", "avi"}),
        ("a.mkv", ("flac", 44100, "5.1"), 0, {"mp4", "mkv"}),
        ("a.ts", ("aac", 48000, "mono"), 10, {"mp4", "mov", "mkv", "ts", "m2ts"}),
    ],
)
def test_sound_plays_in_sync_in_every_container(convert, name, sound, late, copied_to):
    film(name, sound=sound, late=late)
    for container in CONTAINERS:
        message = convert(name, output := f"b.{container}")
        assert ("audio track 1" not in message) == (container in copied_to), message
        assert watch(output) == (FRAMES, pytest.approx(watch(name)[1], abs=0.025)), output
        if not late and container in ("mp4", "mov", "mkv", "avi"):
            assert np.array_equal(samples(output), samples(name)), output


def test_lossless_sound_stays_so_in_blu_rays_container(convert):
    film("a.mkv", sound=("flac", 48000, "stereo"))
    assert "becomes pcm_bluray" in convert("a.mkv", "b.m2ts")
    assert np.array_equal(samples("b.m2ts"), samples("a.mkv"))


def test_aac_is_declared_as_such_in_m2ts(convert):
    film("a.mp4", sound=("aac", 48000, "mono"))
    assert not convert("a.mp4", "b.m2ts")
    with av.open("b.m2ts") as file:
        assert file.streams.audio[0].codec_context.codec_tag == "\x0f\0\0\0"


def test_sound_in_an_unknown_codec_is_left_out_with_a_word(convert):
    film("a.mov", sound=("alac", 8000, "mono"))
    Path("a.mov").write_bytes(Path("a.mov").read_bytes().replace(b"alac", b"qqqq"))
    assert "audio track 1 is left out" in convert("a.mov", "b.mov")


@pytest.mark.parametrize("container", CONTAINERS)
def test_subtitles_fonts_and_covers_are_kept_or_named(convert, container):
    film("a.mkv")
    Path("a.srt").write_text("1\n00:00:00,500 --> 00:00:00,900\nNuit é\n\n", "utf-8")
    cover = av.CodecContext.create("png", "w")
    cover.width, cover.height, cover.pix_fmt = SIDE, SIDE, "rgb24"
    (image,) = cover.encode(av.VideoFrame.from_ndarray(NOISE[0], "rgb24"))
    with av.open("a.mkv") as video, av.open("a.srt") as text, av.open("b.mkv", "w") as file:
        streams = [file.add_stream_from_template(each.streams[0]) for each in (video, text)]
        file.add_attachment("font.ttf", "font/ttf", b"glyphs")
        file.add_attachment("cover.png", "image/png", bytes(image))
        for source, stream in zip((video, text), streams, strict=True):
            for packet in filter(lambda each: each.size, source.demux()):
                packet.stream = stream
                file.mux(packet)
    message = convert("b.mkv", f"c.{container}")
    with av.open(f"c.{container}") as file:
        covers = [s for s in file.streams.video if s.disposition & s.disposition.attached_pic]
        assert len(file.streams.video) == 1 + len(covers)
        assert not file.streams.data
        assert bool(covers) == (container in ("mkv", "mp4")) != ("3 (png) is left" in message)
        assert bool(file.streams.attachments) == (container == "mkv") != ("2 is left" in message)
        lines = [
            (float(packet.pts * packet.time_base), float(packet.duration * packet.time_base), text)
            for packet in file.demux()
            if packet.stream.type == "subtitle" and packet.size
            for text in (each.dialogue.decode() for each in packet.decode())
        ]
    holds_text = container in ("mp4", "mov", "mkv", "webm")
    assert lines == [(0.5, 0.4, "Nuit é")] * holds_text
    assert ("(subrip) is left out" in message) != holds_text


def test_subtitles_that_overlap_are_joined_in_mp4(convert):
    film("a.mkv")
    cues = [(100, 500, "A"), (100, 300, "B"), (400, 900, "C")]
    with av.open("a.mkv") as video, av.open("b.mkv", "w") as file:
        picture = file.add_stream_from_template(video.streams[0])
        track = file.add_mux_stream("subrip")
        for start, end, text in cues:
            packet = av.Packet(text.encode())
            packet.stream, packet.time_base = track, Fraction(1, 1000)
            packet.pts, packet.dts, packet.duration = start, start, end - start
            file.mux(packet)
        for packet in filter(lambda each: each.size, video.demux()):
            packet.stream = picture
            file.mux(packet)
    assert "becomes mov_text" in convert("b.mkv", "c.mp4")
    with av.open("c.mp4") as file:
        shown = {
            int(packet.pts * packet.time_base * 1000): bytes(packet)[2:]
            for packet in file.demux(subtitles=0)
            if packet.size > 2
        }
    assert shown == {100: b"A\nB", 300: b"A", 400: b"A\nC", 500: b"C"}


DAMAGED = [
    ("a.avi", "rawvideo", "pcm_s16le", {}),
    ("a.avi", "mpeg4", "libmp3lame", {}),
    ("a.ts", "mpeg2video", "mp2", {"pes_payload_size": "0"}),
    ("a.mkv", "libx264", "aac", {"cluster_time_limit": "100"}),
    ("a.mp4", "libx264", "aac", {"movflags": "faststart"}),
]


def spoil(name, first, last=None):
    """Zeroes the bytes from one frame to another, or cuts the file at the first."""
    with av.open(name) as file:
        places = [packet.pos for packet in file.demux(video=0)]
    data, start = Path(name).read_bytes(), places[first] + 20
    rest = b"" if last is None else bytes(places[last] - start) + data[places[last] :]
    Path(name).write_bytes(data[:start] + rest)


def lost(message):
    return int(re.search(r"lost about (\d+) of", message)[1])


@pytest.mark.parametrize(("name", "codec", "sound", "options"), DAMAGED)
def test_a_hole_is_counted_and_the_rest_is_in_sync(convert, name, codec, sound, options):
    film(name, codec, (sound, 48000, "mono"), options=options)
    delay = watch(name)[1]
    spoil(name, 12, 22)
    for output in ("b.avi", "b.mov", "b.mkv"):
        message = convert(name, output)
        count, found = watch(output)
        assert 25 <= count < FRAMES
        assert lost(message) == pytest.approx(FRAMES - count, abs=1)
        assert found == pytest.approx(delay, abs=0.045), output


@pytest.mark.parametrize(("name", "codec", "sound", "options"), DAMAGED[:2] + DAMAGED[3:])
def test_a_cut_file_gives_its_frames_and_counts_the_rest(convert, name, codec, sound, options):
    film(name, codec, (sound, 48000, "mono"), options=options)
    spoil(name, 44)
    message, (count, _) = convert(name, "b.mkv"), watch("b.mkv")
    assert count in (44, 45)
    assert lost(message) == pytest.approx(FRAMES - count, abs=3)


@pytest.mark.parametrize(("name", "codec", "sound", "options"), DAMAGED[3:])
def test_lost_first_frames_are_counted(convert, name, codec, sound, options):
    film(name, codec, (sound, 48000, "mono"), options=options)
    with av.open(name) as file:
        start = next(file.demux(video=0)).pos
    data = bytearray(Path(name).read_bytes())
    start -= 4 * name.endswith("mkv")  # its block's header too
    data[start : start + 2000] = bytes(2000)
    Path(name).write_bytes(data)
    message = convert(name, "b.mkv")
    assert lost(message) == pytest.approx(FRAMES - watch("b.mkv")[0], abs=2)


def test_a_long_hole_in_a_transport_stream_is_passed_over(convert):
    film("a.ts", "mpeg2video")
    data = Path("a.ts").read_bytes()
    middle = len(data) // 376 * 188
    Path("a.ts").write_bytes(data[:middle] + bytes(188 * 2000) + data[middle:])
    assert "passed over 376," in convert("a.ts", "b.ts")
    assert watch("b.ts")[0] == FRAMES


def test_zeros_inside_an_hevc_frame_are_noticed(convert):
    film("a.mp4", "libx265", crf="5")
    with av.open("a.mp4") as file:
        packet = list(file.demux())[10]
    data = bytearray(Path("a.mp4").read_bytes())
    data[packet.pos + 100 : packet.pos + 200] = bytes(100)
    Path("a.mp4").write_bytes(data)
    assert "damaged" in convert("a.mp4", "b.mp4")


@pytest.mark.parametrize("name", ["a.avi", "a.ts", "a.mkv", "a.mp4"])
def test_dropped_frames_are_no_damage(convert, name):
    kept = [*range(8), *range(25, 30), 33, 41, 42]
    film(name, "libx264", ("ac3", 48000, "mono"), kept=kept, bf="0")
    assert not convert(name, "b.mkv")
    assert watch("b.mkv") == (len(kept), pytest.approx(watch(name)[1], abs=0.01))


@pytest.mark.parametrize("name", ["b.ts", "b.mkv", "b.mp4"])
@pytest.mark.parametrize("skipped", [5, 10])
def test_a_start_within_an_open_gop_or_an_edit_list_is_no_damage(convert, name, skipped):
    film("a.mp4", "libx264", **{"x264-params": "open-gop=1:repeat-headers=1:b-adapt=0:scenecut=0"})
    with av.open("a.mp4") as whole, av.open(name, "w") as file:
        stream = file.add_stream_from_template(whole.streams[0])
        for packet in list(whole.demux())[skipped:-1]:
            shift = round(0.55 / packet.time_base)
            packet.stream, packet.pts, packet.dts = stream, packet.pts - shift, packet.dts - shift
            file.mux(packet)
    assert not convert(name, "c.mkv")


def still(path, codec, frame, options=None, **tags):
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 25, options, width=SIDE, height=SIDE)
        stream.codec_context.pix_fmt = frame.format.name
        for tag, value in tags.items():
            setattr(frame, tag, value)
            setattr(stream.codec_context, tag.replace("chroma_", "chroma_sample_"), value)
        file.mux([*stream.encode(frame), *stream.encode(None)])


def first(path, decoder=None):
    with av.open(path) as file:
        context = av.CodecContext.create(decoder, "r") if decoder else file.streams[0].codec_context
        return next(frame for packet in file.demux() for frame in context.decode(packet))


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.webm", "libvpx", "yuva420p"),
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mov", "qtrle", "argb"),
        ("a.mkv", "ffv1", "bgra"),
    ],
)
def test_transparency_is_kept_or_refused(convert, name, codec, pixels):
    rgba = np.dstack([NOISE[0], RAMP.clip(20, 235).astype(int) * 255 // 215 - 23]).clip(0, 255)
    frame = av.VideoFrame.from_ndarray(rgba.astype(np.uint8), "rgba").reformat(format=pixels)
    still(
        name,
        codec,
        frame,
        {"auto-alt-ref": "0", "crf": "4", "b": "1M"} if "vpx" in codec else None,
    )
    for container in ("mov", "mkv", "webm", "avi"):
        convert(name, output := f"b.{container}")
        decoder = "libvpx-vp9" if first(output).format.name == "yuv420p" else None
        alpha = first(output, decoder).to_ndarray(format="rgba")[..., 3]
        assert np.abs(alpha - rgba[..., 3]).mean() < 1.5, output
    for container in ("ts", "mp4")[: 1 if codec == "ffv1" else 2]:
        with pytest.raises(ImageError, match="cannot hold the transparency"):
            convert(name, f"b.{container}")


def tones(frame):
    """As a player shows them: by the range's tag, and without one as the format is meant."""
    if frame.format.is_rgb:
        return frame.to_ndarray(format="rgb24")[8, :, 1]
    bits = frame.format.components[0].bits
    luma = np.frombuffer(frame.planes[0], f"u{(bits + 7) // 8}")[:SIDE] / 2 ** (bits - 8)
    full = frame.color_range == 2 or (not frame.color_range and "gray" in frame.format.name)
    return luma if full else (luma - 16) * 255 / 219


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "color_range"),
    [
        ("a.avi", "rawvideo", "gray", 0),
        ("a.mkv", "ffv1", "gray", 1),
        ("a.mkv", "ffv1", "gray16le", 2),
        ("a.mkv", "ffv1", "yuv420p", 2),
        ("a.avi", "mjpeg", "yuvj420p", 2),
        ("a.mkv", "ffv1", "bgr0", 2),
        ("a.mov", "png", "rgb24", 2),
        ("a.mov", "png", "pal8", 2),
    ],
)
def test_tones_are_the_same_in_every_container(convert, name, codec, pixels, color_range):
    stored = (16 + RAMP * (219 / 255)).round().astype(np.uint8) if color_range == 1 else RAMP
    if pixels == "pal8":
        palette = np.stack([np.full(256, 255), *3 * [np.arange(256)]], 1).astype(np.uint8)
        frame = av.VideoFrame.from_ndarray((stored, palette), "pal8")
    else:
        frame = av.VideoFrame.from_ndarray(stored, "gray").reformat(
            format=pixels, dst_color_range=2
        )
    still(name, codec, frame, {"qmax": "2"}, color_range=color_range)
    for container in CONTAINERS[:-1]:
        convert(name, output := f"b.{container}")
        assert np.abs(convert.seen[0][8, :, 1] / 257 - RAMP[0]).max() < 2.5
        assert np.abs(tones(first(output)) - RAMP[0].astype(float)).mean() < 1.5, output


def test_bits_are_cut_only_where_they_must_be_and_with_a_word(convert):
    still("a.mkv", "ffv1", av.VideoFrame.from_ndarray(RAMP, "gray").reformat(format="yuv420p12le"))
    for container, bits in {"mkv": 12, "ts": 10, "webm": 8}.items():
        message = convert("a.mkv", output := f"b.{container}")
        assert (convert.bits, first(output).format.components[0].bits) == (12, bits)
        assert (f"so it gets {bits}" in message) == (bits < 12)


def chroma_centre(frame):
    """Of a blob of blue, in luma pixels."""
    blue = frame.to_ndarray()[SIDE:][: SIDE // 4].reshape(SIDE // 2, -1) - 128.0
    blue[abs(blue) < 3] = 0
    places = 2 * np.arange(SIDE // 2)
    offsets = {2: (0.5, 0.5), 3: (0, 0), 4: (0.5, 0), 5: (0, 1), 6: (0.5, 1)}
    centre = [(blue.sum(axis) * places).sum() / blue.sum() for axis in (0, 1)]
    return np.add(centre, offsets.get(frame.chroma_location, (0, 0.5)))


@pytest.mark.parametrize("siting", range(7))
def test_chroma_stays_where_it_is(convert, siting):
    planes = np.full((SIDE * 3 // 2, SIDE), 128, np.uint8)
    planes[SIDE:][: SIDE // 4].reshape(SIDE // 2, -1)[6:10, 6:10] = 180
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    still("a.mp4", "libx264", frame, {"qp": "0"}, chroma_location=siting)
    before = first("a.mp4")
    for container in CONTAINERS[:-1]:
        convert("a.mp4", output := f"b.{container}")
        after = first(output)
        assert np.abs(chroma_centre(after) - chroma_centre(before)).max() < 0.15, output
        assert after.chroma_location == before.chroma_location or container == "webm"


@pytest.mark.parametrize(("primaries", "curve"), [(9, 14), (12, 13), (1, 8)])
def test_the_network_gets_srgb_and_wide_colours_come_back(convert, primaries, curve):
    rgb = np.zeros((SIDE, SIDE, 3), np.uint8)
    rgb[:16], rgb[16:] = (120, 80, 60), (0, 200, 0)  # the green is outside sRGB
    frame = av.VideoFrame.from_ndarray(rgb).reformat(format="bgr0")
    still("a.mkv", "ffv1", frame, color_primaries=primaries, color_trc=curve)
    assert not convert("a.mkv", "b.mkv")
    # From the published matrices to BT.709, and sRGB's curve.
    srgb = {9: (139, 73, 55), 12: (127, 78, 57), 1: (182, 152, 133)}[primaries]
    assert np.abs(convert.seen[0][0, 0] / 257 - srgb).max() < 1.5
    assert convert.bits == 8
    after = first("b.mkv")
    assert (after.color_primaries, after.color_trc) == (primaries, curve)
    assert np.abs(after.to_ndarray(format="rgb24") - rgb.astype(int)).max() <= 1
    assert "become sRGB" in convert("a.mkv", "b.avi")
    assert np.abs(first("b.avi").to_ndarray(format="rgb24")[0, 0] - np.array(srgb)).max() <= 2
