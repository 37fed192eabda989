import numpy as np
import pytest

from nncompiler import ops
from support.single_op import assert_close, every_backend, floats, run

pytestmark = every_backend


@pytest.mark.parametrize("squared", [False, True])
def test_spectrogram(backend, squared):
    x = floats(50, 2)
    frames = np.stack([x[start : start + 12].T for start in range(0, 39, 5)], 1)
    want = abs(np.fft.rfft(frames * np.hanning(13)[:-1], 16)) ** (1 + squared)
    assert_close(run(backend, ops.AudioSpectrogram(12, 5, squared), x), want)


def test_audio_shorter_than_a_window_has_no_frames(backend):
    assert run(backend, ops.AudioSpectrogram(12, 5), floats(11, 1)).shape == (1, 0, 9)


def test_mfcc(backend):
    power = floats(1, 2, 65) ** 2
    mels = 1127 * np.log(1 + np.arange(65) * 125 / 700)
    corners = np.linspace(*1127 * np.log(1 + np.array([100, 4000]) / 700), 10)
    filters = np.array([np.interp(mels, corners[at : at + 3], [0, 1, 0]) for at in range(8)])
    bands = np.log(np.sqrt(power[..., 2:]) @ filters.T[2:])
    # A cosine transform is the Fourier transform of the mirrored signal, half a sample on.
    spectrum = np.fft.fft(np.concatenate([bands, bands[..., ::-1]], -1))[..., :5]
    want = (spectrum * np.exp(-1j * np.pi * np.arange(5) / 16)).real / 4
    assert_close(run(backend, ops.Mfcc(16000, 4000, 100, 8, 5), power), want)
