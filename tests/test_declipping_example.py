"""The declipping example."""

import numpy as np
import pytest
import soundfile

from examples import declipping


def test_select_frames_contains_each_run_with_both_neighbours():
    is_clipped = np.zeros(200, bool)
    runs = [(0, 3), (28, 35), (50, 90), (120, 121), (197, 200)]
    for start, stop in runs:
        is_clipped[start:stop] = True
    frames = declipping.select_frames(is_clipped)
    for start, stop in runs:
        assert np.any((frames[:, 0] <= max(start - 1, 0)) & (frames[:, -1] >= min(stop, 199)))


def test_main_raises_on_recording_without_clipping(tmp_path):
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 800), 8000)
    with pytest.raises(ValueError, match="is not clipped in this excerpt"):
        declipping.main(tmp_path, tmp_path / "noise.wav")


@pytest.mark.exhaustive
@pytest.mark.usefixtures("optimized_compilation")
def test_main_restores_clipped_channel_of_stereo_file(tmp_path):
    times = np.arange(240) / 8000
    clean = np.stack([0.2 * times / times.max(), 1.3 * np.sin(2 * np.pi * 313 * times)], 1)
    soundfile.write(tmp_path / "tone.wav", np.clip(clean, -1, 1), 8000, "PCM_16")
    results = declipping.main(tmp_path, tmp_path / "tone.wav")
    clipped, mean, upper = (
        soundfile.read(tmp_path / f"{name}.wav")[0] for name in ("tone", "declipped_mean", "declipped_upper")
    )
    assert results[1].converged.all()
    np.testing.assert_array_equal(mean[np.abs(clipped) < 0.999], clipped[np.abs(clipped) < 0.999])
    assert np.sum((mean - clean) ** 2) < np.sum((clipped - clean) ** 2)
    assert np.all(upper[clean > 1] > clean[clean > 1])
