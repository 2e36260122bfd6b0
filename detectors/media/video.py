"""Video containers through PyAV: upright sRGB frames at given times."""

import io
from collections.abc import Iterator, Sequence
from typing import IO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.colour import BT2020, HDR_TRANSFERS, ColourTags
from nullsift.detectors.media.types import (
    MAX_FRAME_PIXELS,
    NO_FRAME,
    NOT_MEDIA,
    require_at_most,
    shrunk,
)
from nullsift.detectors.media.windows import FRAME_RATE

# Only self-contained formats, and no protocol: a playlist can open neither a file nor a URL.
OPEN_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mp3,wav,flac,aac",
    "protocol_whitelist": "none",
}
FAR_FUTURE_SECONDS = 10**7
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def open_container(file: IO[bytes]) -> InputContainer:
    try:
        return av.open(_Nameless(file), "r", options=OPEN_OPTIONS)
    except (av.FFmpegError, OSError) as error:
        file.seek(4)
        cut_short = file.read(4) == b"ftyp"
        raise UnreadableError(
            "truncated or damaged: no index" if cut_short else NOT_MEDIA
        ) from error


class _Nameless:
    """A file without its name, from which FFmpeg would guess the format."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


class Video:
    def __init__(self, container: InputContainer, file: IO[bytes]) -> None:
        cover = av.stream.Disposition.attached_pic
        streams = [stream for stream in container.streams.video if cover not in stream.disposition]
        if not streams:
            raise UnreadableError("audio only: the file has no video stream")
        self.container, self.stream = container, streams[0]
        if (codec := self.stream.codec_context) is None:
            raise UnreadableError("unsupported video codec")
        require_at_most(MAX_FRAME_PIXELS, codec.width, codec.height)
        codec.thread_count = 1  # Files run in parallel, not frames.
        codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        self.tick = float(self.stream.time_base or 1)
        self.period = 1 / float(self.stream.guessed_rate or 25)
        self.reformatter = VideoReformatter()

        first, self.origin = self._first_frame()
        stored = round(first.width * (self.stream.sample_aspect_ratio or 1)), first.height
        self.stored = stored
        self.turns = _upright_turns(first)
        self.size = stored[::-1] if Image.Transpose.TRANSPOSE in self.turns else stored
        self.seconds = self._measure_seconds(file)

    def _first_frame(self) -> tuple[av.VideoFrame, float]:
        """The first frame that can be decoded, and the time at which the clip starts."""
        damaged = False
        for packet in self.container.demux(self.stream):
            try:
                for frame in packet.decode():
                    start = (self.stream.start_time or 0) * self.tick
                    return frame, start if damaged else frame.time or 0.0
            except av.InvalidDataError:
                damaged = True
        raise UnreadableError(NO_FRAME)

    def _measure_seconds(self, file: IO[bytes]) -> float:
        """The length by the last packets' timestamps, since headers can lack it or lie."""
        declared = (self.stream.duration or 0) * self.tick
        if not declared and len(self.container.streams) == 1:
            declared = (self.container.duration or 0) / av.time_base - self.origin
        for position in (declared or FAR_FUTURE_SECONDS, 0):
            self._seek(position)
            ends = (
                stamp * self.tick + ((packet.duration or 0) * self.tick or self.period)
                for packet in self.container.demux(self.stream)
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None
            )
            if end := max(ends, default=0.0):
                break
        seconds = end - self.origin
        if seconds < 0.9 * declared - 0.25 and not _has_all_its_bytes(file):
            raise UnreadableError(
                f"truncated: it ends after {seconds:.1f} of {declared:.1f} seconds"
            )
        return min(seconds, declared) if declared > 0.5 * seconds else seconds

    def read(self, times: Sequence[float], side: float) -> list[Image.Image]:
        try:
            return [self._picture(frame, side) for frame in self._frames_shown(times)]
        except MemoryError:
            raise
        except av.FFmpegError as error:
            raise UnreadableError(NO_FRAME) from error

    def _frames_shown(self, times: Sequence[float]) -> Iterator[av.VideoFrame]:
        # Formats without an index can land past their target, so step back until one does not.
        for lead in (0, 2, 12, FAR_FUTURE_SECONDS):
            self._seek(max(0.0, times[0] - lead))
            frames = self.container.decode(self.stream)
            shown = next(frames, None)
            if shown is not None and self._time(shown) <= times[0] + 1 / FRAME_RATE:
                break
        if shown is None:
            raise UnreadableError(NO_FRAME)
        coming, damaged = next(frames, None), False
        for time in times:
            while coming is not None and self._time(coming) <= time + min(self.period / 2, 0.02):
                shown, coming = coming, next(frames, None)
                damaged |= shown.is_corrupt and self._time(shown) >= times[0]
            if damaged or shown.is_corrupt:  # What the decoder paints over a gap is no evidence.
                raise UnreadableError(NO_FRAME)
            yield shown

    def _seek(self, seconds: float) -> None:
        self.container.seek(int((self.origin + seconds) / self.tick), stream=self.stream)

    def _time(self, frame: av.VideoFrame) -> float:
        return (frame.time or 0.0) - self.origin

    def _picture(self, frame: av.VideoFrame, side: float) -> Image.Image:
        hdr = frame.color_trc in HDR_TRANSFERS
        pixels = self.reformatter.reformat(
            frame,
            *shrunk(self.stored, side),
            format="rgb48le" if hdr else "rgb24",
            interpolation="BICUBIC",
            src_color_range=frame.color_range,
            dst_color_range="JPEG",
            threads=1,
        ).to_ndarray()
        if hdr:
            pixels = ColourTags(BT2020, frame.color_trc).to_srgb(pixels)
        picture = Image.fromarray(pixels)
        for turn in self.turns:
            picture = picture.transpose(turn)
        return picture


def _has_all_its_bytes(file: IO[bytes]) -> bool:
    """Whether an AVI or Matroska file is as large as it says, whatever length it claims."""
    position, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(256)
    file.seek(position)
    if head.startswith(b"RIFF"):
        return 8 + int.from_bytes(head[4:8], "little") <= size
    if not head.startswith(b"\x1a\x45\xdf\xa3") or MATROSKA_SEGMENT not in head:
        return False
    start = head.index(MATROSKA_SEGMENT) + len(MATROSKA_SEGMENT)
    width = 9 - head[start].bit_length()  # The leading zeros count the size's bytes.
    return start + width + int.from_bytes(head[start : start + width]) % 2 ** (7 * width) <= size


def _upright_turns(frame: av.VideoFrame) -> list[Image.Transpose]:
    """The display matrix as flips. PyAV's `rotation` would lose a mirroring."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    xx, xy, _, yx, yy = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    sideways = abs(xy) > abs(xx)
    across, down = (yx, xy) if sideways else (xx, yy)
    turns = {
        Image.Transpose.TRANSPOSE: sideways,
        Image.Transpose.FLIP_LEFT_RIGHT: across < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: down < 0,
    }
    return [turn for turn, needed in turns.items() if needed]


def reencode(frames: Sequence[Image.Image], crf: int) -> list[Image.Image]:
    """The frames after a trip through H.264."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        options = {"crf": str(crf), "preset": "veryfast", "threads": "1"}
        width, height = (side // 2 * 2 for side in frames[0].size)
        stream = container.add_stream("libx264", FRAME_RATE, options, width=width, height=height)
        assert isinstance(stream, av.VideoStream)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    buffer.seek(0)
    with av.open(buffer, "r") as container:
        return [frame.to_image() for frame in container.decode(video=0)]
