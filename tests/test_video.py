import io
import socket
import struct
import wave
from fractions import Fraction

import numpy as np
import pytest
from helpers import clip, distance, encoded, examined, panning
from PIL import Image, ImageOps

from nullsift.detectors.media.colour import BT2020, HLG, PQ, ColourTags
from nullsift.detectors.media.decoding import decode, frames_at
from nullsift.detectors.media.types import WHOLE
from nullsift.jobs.store.disk import DiskLocation

FRAMES = panning(0, 16)
BLACK = Image.new("RGB", FRAMES[0].size)


def windows(data, limit=8):
    return decode(io.BytesIO(data), limit).windows


def assert_shows(data, expected, tolerance=5):
    (window,) = windows(data)
    for frame, wanted in zip(window.frames, expected, strict=True):
        assert distance(frame, wanted) < tolerance


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts", "avi", "flv"])
def test_frames_are_sampled_by_time(format):
    frames = panning(1, 48)
    assert_shows(clip(frames, rate=24, format=format), frames[::3])


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG"])
def test_an_animation_is_a_video(format):
    frames = panning(1, 20)
    data = encoded(
        frames[0], format, save_all=True, append_images=frames[1:], duration=100, lossless=True
    )
    assert examined(data)["kind"] == "video"
    assert_shows(data, [frames[int(n * 1.25)] for n in range(16)])


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring(degrees, mirrored):
    data = clip(FRAMES, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    turned = [frame.rotate(degrees, expand=True) for frame in FRAMES]
    assert_shows(data, [ImageOps.mirror(frame) if mirrored else frame for frame in turned])
    assert (examined(data)["width"], examined(data)["height"]) == turned[0].size


def test_metadata_that_is_not_utf8_costs_no_score():
    data = clip(FRAMES, prepare=lambda stream: stream.metadata.update(handler_name="cafe noir"))
    assert b"cafe noir" in data
    assert_shows(data.replace(b"cafe noir", "café noir".encode("latin-1")), FRAMES)


def test_pixel_aspect():
    data = clip(
        FRAMES,
        prepare=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(3, 2)),
    )
    assert_shows(data, [frame.resize((192, 96)) for frame in FRAMES])


@pytest.mark.parametrize("pixel_format", ["yuvj420p", "yuv420p10le", "yuv444p"])
def test_range_and_depth(pixel_format):
    assert_shows(clip(FRAMES, pixel_format=pixel_format), FRAMES, tolerance=4)


@pytest.mark.parametrize(("transfer", "diffuse_white"), [(PQ, 0.58), (HLG, 0.75)])
def test_hdr_keeps_black_white_and_order(transfer, diffuse_white):
    signal = np.array([0, 0.3, diffuse_white, 1.0])[:, None].repeat(3, axis=1)
    pixels = (signal * 65535).astype(np.uint16)
    black, grey, white, peak = ColourTags(BT2020, transfer).to_srgb(pixels)[:, 1]
    assert black == 0 < grey < 230 < white < peak == 255


@pytest.mark.parametrize(
    ("frames", "rate", "lengths"),
    [
        (FRAMES[:8], 8, [8]),
        (FRAMES[:12], 6, [16]),
        (FRAMES[:10] + panning(1, 6), 8, [8]),
        ([BLACK] * 6 + FRAMES[:10], 8, [8]),
        ([BLACK] * 16 + FRAMES, 8, [16]),
        (panning(0, 400, step=1), 8, [16] * 8),
    ],
    ids=["one second", "6 fps", "a cut", "black opening", "long black opening", "long"],
)
def test_untidy_clips_give_whole_shots(frames, rate, lengths):
    assert [len(window.frames) for window in windows(clip(frames, rate))] == lengths


SLIDES = [panning(seed, 1, (400, 300))[0] for seed in range(3)]


@pytest.mark.parametrize(
    ("frames", "rate", "shown"),
    [
        (SLIDES[:1], 8, SLIDES[:1]),
        (panning(0, 4, (400, 300), step=0), 8, SLIDES[:1]),
        (SLIDES[:1] * 24, 8, SLIDES[:1]),
        (SLIDES, Fraction(1, 2), SLIDES),
        ([BLACK.resize((400, 300)), SLIDES[1]], Fraction(1, 2), SLIDES[1:2]),
    ],
    ids=["one frame", "half a second", "still", "slideshow", "black slide"],
)
def test_a_clip_without_motion_is_judged_by_its_distinct_frames(frames, rate, shown):
    media = decode(io.BytesIO(clip(frames, rate)), 8)
    assert (media.kind, media.format) == ("image", "video")
    assert len({window.start_seconds for window in media.windows}) == len(shown)
    for window, slide in zip(media.windows, shown, strict=True):
        assert distance(*window.frames, slide) < 10


def test_a_blank_clip_abstains():
    row = examined(clip([BLACK] * 16))
    assert (row["kind"], row["status"], row["reason"][:5]) == ("video", "abstained", "blank")


def test_a_clip_in_bars_is_judged_at_its_own_resolution():
    frames = panning(0, 16, (400, 256))
    data = clip([ImageOps.expand(frame, (0, 220)) for frame in frames])
    (window,) = windows(data)
    assert window.box == pytest.approx((0, 220 / 696, 1, 476 / 696), abs=0.007)
    assert window.frames[0].width == 400
    assert distance(window.frames[9].resize((400, 256)), frames[9]) < 6
    assert decode(io.BytesIO(data), framing=0).windows[0].box == WHOLE


def test_frames_at_given_times():
    frames, seconds = frames_at(io.BytesIO(clip(FRAMES)), [0.5, 1.5])
    assert seconds == pytest.approx(2)
    assert max(distance(frames[0], FRAMES[4]), distance(frames[1], FRAMES[12])) < 5


LONG = panning(0, 80)


@pytest.mark.parametrize("format", ["mp4", "matroska", "avi"])
def test_a_truncated_clip_is_an_error(format):
    data = clip(LONG, format=format)
    assert examined(data[: len(data) // 2])["reason"].startswith("truncated")


@pytest.mark.parametrize(
    ("format", "mark", "offset", "field"),
    [("avi", b"strh", 40, "<I"), ("matroska", b"\x44\x89\x88", 3, ">d")],
)
def test_a_whole_clip_whose_header_overstates_its_length_is_scored(format, mark, offset, field):
    data = clip(LONG, format=format)
    changed, start = bytearray(data), data.index(mark) + offset
    struct.pack_into(field, changed, start, 2 * struct.unpack_from(field, data, start)[0])
    assert windows(bytes(changed)) == windows(data)
    assert len(windows(data)) == 5


@pytest.mark.parametrize(("place", "limit"), [(0, 8), (0.5, 8), (0.5, 1)])
def test_a_damaged_stretch_costs_only_its_window(place, limit):
    data = clip(LONG)
    start, size = data.index(b"mdat") + 4 + int(place * len(data)), len(data) // 20
    left = windows(data[:start] + bytes(size) + data[start + size :], limit)
    assert len(left) in ((3, 4) if limit > 1 else (1,))
    for window in left:
        assert distance(window.frames[-1], LONG[round(window.start_seconds * 8) + 15]) < 5


def test_audio_alone_is_an_error():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    assert examined(buffer.getvalue())["reason"].startswith("audio only")


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(clip(FRAMES, format="mpegts"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        targets = tmp_path / "other.ts", f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        for playlist in ["ffconcat version 1.0\nfile other.ts\n", *map(hls.format, targets)]:
            assert examined(playlist.encode())["reason"].startswith("not an image or video")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_long_video_is_read_only_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr("nullsift.jobs.store.storage.RANGE_BYTES", 2**15)
    (tmp_path / "long.mp4").write_bytes(data := clip(panning(0, 200) * 12))
    transferred = []

    class Counted(DiskLocation):
        def read(self, offset=0, size=None):
            transferred.append(size)
            return super().read(offset, size)

    row = examined(Counted(str(tmp_path / "long.mp4")).open, max_windows=2)
    assert row["status"] == "scored"
    assert sum(transferred) < len(data) / 2
