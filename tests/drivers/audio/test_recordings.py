import io
import random
import tracemalloc

import av
import pytest

from stretto_drivers.audio import pcm, recordings
from stretto_drivers.audio.base import AUDIO_TYPES
from stretto_drivers.errors import StrettoError
from tests.support.media import encoded, photo, pitches, samples, saved, tones

TUNE = [300, 700, 500, 900]
WAV = tones(TUNE)
MP3 = encoded(WAV, "mp3", "mp3", 44_100)
FILES = {
    "wav": WAV,
    "stereo wav": tones(TUNE, rate=44_100, channels=2),
    "24-bit wav": encoded(WAV, "wav", "pcm_s24le"),
    "float wav in 5.1": encoded(WAV, "wav", "pcm_f32le", layout="5.1"),
    "telephone wav": encoded(WAV, "wav", "pcm_mulaw", 8000, "mono"),
    "streamed wav": WAV[:4] + b"\xff" * 4 + WAV[8:40] + b"\xff" * 4 + WAV[44:],
    "mp3": MP3,
    "mp3 with a trailing tag": MP3 + b"TAG" + bytes(125),
    "m4a": encoded(WAV, "ipod", "aac"),
    "lossless m4a": encoded(WAV, "ipod", "alac"),
    "ogg opus": encoded(WAV, "ogg", "libopus"),
    "ogg vorbis": encoded(WAV, "ogg", "vorbis"),
    "flac": encoded(WAV, "flac", "flac"),
    "webm": encoded(WAV, "webm", "libopus"),
}


def split(data, seconds=300):
    return list(recordings.split(io.BytesIO(data), seconds))


@pytest.mark.parametrize("kind", FILES)
def test_a_recording_sounds_the_same_however_it_was_saved(kind):
    [piece] = split(FILES[kind])
    assert pitches(piece) == TUNE
    assert pcm.seconds(piece) == pytest.approx(2, abs=0.06)


def test_mp3_files_joined_end_to_end_are_read_whole():
    [piece] = split(MP3 + encoded(tones([1100, 400]), "mp3", "mp3", 22_050, "mono"))
    assert pitches(piece) == [*TUNE, 1100, 400]


@pytest.mark.parametrize("seconds", [1, 2.5, 3, 6.99, 7])
def test_pieces_hold_every_sample_once_and_in_order(seconds):
    noise = random.Random(1).randbytes(7 * 32_000)
    pieces = split(pcm.to_wav(noise, 16_000), seconds)
    assert b"".join(samples(piece).tobytes() for piece in pieces) == noise
    assert all(0.1 < pcm.seconds(piece) <= seconds for piece in pieces)


def test_a_recording_is_cut_in_a_pause():
    first, _ = split(tones([400] * 7 + [0] + [600] * 6), 5.5)
    assert 3.5 < pcm.seconds(first) < 4


def test_a_long_recording_is_never_held_whole():
    source = io.BytesIO(tones([400], seconds=200))
    tracemalloc.start()
    total = sum(map(len, recordings.split(source, 10)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total > 6_300_000
    assert peak < 2_000_000


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"just some words",
        saved(photo()),
        FILES["m4a"][:2000],
        tones([]),
        FILES["m4a"][:2000] + bytes(9000) + FILES["m4a"][11_000:],
    ],
    ids=["empty", "text", "image", "cut m4a", "no samples", "m4a with a hole"],
)
def test_what_is_not_a_whole_recording_is_refused(data):
    with pytest.raises(StrettoError, match="`audio` is"):
        split(data)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    (tmp_path / "other.wav").write_bytes(WAV)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StrettoError, match="not audio"):
        split(b"ffconcat version 1.0\nfile other.wav\n")


@pytest.mark.parametrize("ending", AUDIO_TYPES)
def test_pieces_of_any_format_are_joined_in_order(ending):
    out = io.BytesIO()
    recordings.join(map(io.BytesIO, [tones([1200], rate=22_050), MP3, tones([200])]), out, ending)
    assert pitches(out.getvalue()) == [1200, *TUNE, 200]
    assert AUDIO_TYPES[recordings.ending_of(out)] == AUDIO_TYPES[ending]


def test_a_recording_with_two_sound_tracks_is_refused_with_the_fix():
    with av.open(out := io.BytesIO(), "w", format="matroska") as container:
        for stream in [container.add_stream("flac", rate=8000, layout="mono") for _ in range(2)]:
            frame = av.AudioFrame("s16", "mono", 800)
            frame.sample_rate, frame.pts = 8000, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    with pytest.raises(StrettoError, match=r"2 sound tracks.*amix"):
        list(recordings.split(out, 10))
