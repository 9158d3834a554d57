"""Recordings as users have them, at any rate and with any number of channels."""

import io
import re

import numpy as np

from ...common.errors import EdgesmithError
from .float_features import FULL_SCALE

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif")
MAX_HOURS = 6
LOWEST_RATE = 1000
BLOCK_VALUES = 1 << 22
HEADER_SLACK = 128  # some writers count the header as sound
OPEN_ENDED = 0x7F000000  # a size from here on is what a writer to a pipe puts for "unknown"


def read_recording(content: bytes, name: str, rate: int) -> np.ndarray:
    """As a microphone would give it: int16 at `rate`, with the channels averaged."""
    import soundfile  # it takes a moment to load its library
    import soxr

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            _check_length(name, file.frames, file.samplerate)
            _check_whole(name, file.extra_info)
            resampler = soxr.ResampleStream(file.samplerate, rate, 1) if file.samplerate != rate else None
            pieces, is_last = [], False
            while not is_last:
                block = file.read(BLOCK_VALUES // file.channels, "float32", always_2d=True)
                is_last = len(block) < BLOCK_VALUES // file.channels
                sound = np.ascontiguousarray(block.mean(axis=1))
                pieces.append(
                    _as_int16(resampler.resample_chunk(sound, is_last) if resampler else sound, name)
                )
    except soundfile.LibsndfileError as error:
        raise EdgesmithError(
            f"{name} is not a recording, or is damaged: {error.error_string}", "Save it again as WAV or FLAC."
        ) from error
    samples = np.concatenate(pieces)
    if not len(samples):
        raise EdgesmithError(f"{name} holds no sound.", "Record it again.")
    return samples


def _check_length(name: str, frames: int, rate: int) -> None:
    if rate < LOWEST_RATE:
        raise EdgesmithError(f"{name} states a rate of {rate} Hz, too low for sound.", "Save it again.")
    if frames > MAX_HOURS * 3600 * rate:
        raise EdgesmithError(
            f"{name} is over {MAX_HOURS} hours long, or does not state its length.",
            "Cut it into shorter recordings, or save it again.",
        )


def _check_whole(name: str, log: str) -> None:
    """libsndfile reads what is left of a file that was cut short, and says so only in its log."""
    sizes = re.search(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    if sizes and int(sizes[2]) + HEADER_SLACK < int(sizes[1]) < OPEN_ENDED:
        raise EdgesmithError(
            f"{name} is cut short: it holds {int(sizes[2]):,} of its {int(sizes[1]):,} bytes of sound.",
            "Copy it again, or save what is left as a new file.",
        )


def _as_int16(sound: np.ndarray, name: str) -> np.ndarray:
    # Float files may overshoot 1 a little. One that holds raw counts would be clipped to a square wave.
    if not np.abs(sound).max(initial=0) < 8:
        raise EdgesmithError(
            f"{name} has samples far outside the range of -1 to 1.", "Scale it, or save it as 16-bit PCM."
        )
    return np.rint(sound * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
