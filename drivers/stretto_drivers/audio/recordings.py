"""Splitting and joining audio, a piece at a time, so that length costs no memory."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import IO

from stretto_drivers.audio import pcm
from stretto_drivers.audio.base import RATE
from stretto_drivers.errors import ConfigError, StrettoError

try:
    import av
    from av.container import InputContainer
except ImportError:
    raise ConfigError(
        'audio tasks need the "audio" extra. In Stretto\'s checkout, run: pip install ".[audio]"'
    ) from None

# Playlists are left out: they would have FFmpeg open other files and addresses.
_READABLE = {"format_whitelist": "wav,w64,mp3,mov,ogg,flac,aac,aiff,caf,matroska,asf,amr"}
_WRITERS = {  # the container and the codec for each file ending
    "wav": ("wav", "pcm_s16le"),
    "mp3": ("mp3", "mp3"),
    "m4a": ("ipod", "aac"),
    "aac": ("adts", "aac"),
    "ogg": ("ogg", "libopus"),
    "opus": ("ogg", "libopus"),
    "flac": ("flac", "flac"),
}
_COMMON_RATE = 48_000  # every codec takes it
_MAX_BAD_PACKETS = 8  # a cut or a tag leaves one or two, of some 25 ms each; more would lose words


@contextmanager
def _opened(source: IO[bytes], what: str) -> Iterator[InputContainer]:
    source.seek(0)
    try:
        with av.open(source, "r", container_options=_READABLE) as container:
            if not container.streams.audio:
                raise StrettoError(f"{what} has no sound track. Give a recording.")
            yield container
    except av.FFmpegError:
        raise StrettoError(
            f"{what} is not audio that can be read, or is damaged. Save it as WAV, MP3, M4A, OGG or FLAC."
        ) from None


def _decoded(source: IO[bytes], what: str) -> Iterator[av.AudioFrame]:
    bad = itertools.count(1)
    with _opened(source, what) as container:
        if (tracks := len(container.streams.audio)) > 1:
            raise StrettoError(
                f"{what} has {tracks} sound tracks, and only one would be heard. Save each by itself, or mix them: "
                f"ffmpeg -i FILE -filter_complex amix=inputs={tracks} mixed.flac"
            )
        for packet in container.demux(container.streams.audio[0]):
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                if next(bad) > _MAX_BAD_PACKETS:
                    raise


def _mono(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[av.AudioFrame]:
    # Files that were joined end to end may change their rate midway, and a resampler takes only one.
    for _, alike in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        resampler = av.AudioResampler("s16", "mono", rate)
        for frame in alike:
            frame.pts = None
            yield from resampler.resample(frame)
        yield from resampler.resample(None)


def split(source: IO[bytes], max_seconds: float) -> Iterator[bytes]:
    """WAV files of at most `max_seconds`, in order, that together hold the whole recording."""
    limit = int(max_seconds * RATE)
    held = bytearray()
    for frame in _mono(_decoded(source, "`audio`"), RATE):
        held += memoryview(frame.planes[0])[: 2 * frame.samples]
        while len(held) > 2 * limit:
            cut = 2 * _pause(held, limit)
            yield pcm.to_wav(held[:cut], RATE)
            del held[:cut]
    if not held:
        raise StrettoError("`audio` is empty: it holds no samples. Give a recording.")
    yield pcm.to_wav(held, RATE)


def _pause(held: bytearray, limit: int) -> int:
    """The quietest moment shortly before `limit`, so that no word is cut in two."""
    width = RATE // 5
    last = limit - 2 * width  # what follows the cut is then long enough for a provider to accept
    first = max(limit // 2, last - 20 * RATE)
    with memoryview(held).cast("h") as samples:
        starts = range(last, first, -width // 2)
        quietest = min(starts, key=lambda at: sum(map(abs, samples[at : at + width : 4])), default=limit)
    return min(quietest + width // 2, limit)


def ending_of(speech: IO[bytes]) -> str:
    """The file ending that suits this audio."""
    with _opened(speech, "the model's reply") as container:
        return next((name for name in container.format.name.split(",") if name in _WRITERS), "wav")


def join(pieces: Iterable[IO[bytes]], out: IO[bytes], ending: str) -> None:
    """Write the pieces, in order, as one mono file in the format of `ending`."""
    frames = (frame for piece in pieces for frame in _decoded(piece, "the model's reply"))
    first = next(frames, None)
    if first is None:
        raise StrettoError("the model made no sound for this text. Give it words to speak.")
    kind, codec = _WRITERS[ending]
    rates = av.Codec(codec, "w").audio_rates
    rate = first.sample_rate if not rates or first.sample_rate in rates else _COMMON_RATE
    with av.open(out, "w", format=kind) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        position = 0
        for frame in _mono(itertools.chain([first], frames), rate):
            frame.pts, frame.time_base = position, Fraction(1, rate)
            position += frame.samples
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
