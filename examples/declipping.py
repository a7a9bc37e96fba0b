"""Restore the clipped peaks of a WAV file, with credible bands.

Without a file, it clips sample.wav from Bernardo J. B. Schmitt's AMFM_decompy package (MIT licence), and scores the
result against the original.
"""

import argparse
import importlib.resources
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import soundfile
from jaxtyping import Bool, Float, Int
from matplotlib.figure import Figure

import levyjax as lj

MIN_FRAME_LENGTH, MAX_FRAME_LENGTH = 32, 1024
NOISE_PER_JUMP_SCALE = 0.02
DEMO_LEVEL = 0.5  # As a fraction of the peak.


class Restoration(NamedTuple):
    """The posterior mean and a 90% band of each sample, and whether each frame converged."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    converged: np.ndarray


def load_excerpt(wav: Path, start: float, seconds: float) -> tuple[Float[np.ndarray, "channels samples"], int]:
    """Return `seconds` of `wav` from time `start`, and its sample rate. Resampling would smear the clipped peaks."""
    audio, rate = soundfile.read(wav, always_2d=True)
    excerpt = audio[round(start * rate) : round((start + seconds) * rate)]
    if start < 0 or seconds <= 0 or len(excerpt) < MIN_FRAME_LENGTH:
        raise ValueError(
            f"{wav} has no audio for start={start} and seconds={seconds}. Its duration is {len(audio) / rate:.2f} s."
        )
    return excerpt.T, rate


def detect_level(audio: Float[np.ndarray, " samples"]) -> float:
    """Return the maximum of `audio` if it is positive and two adjacent samples equal it, and otherwise infinity."""
    is_maximum = audio == audio.max()
    return float(audio.max()) if audio.max() > 0 and np.any(is_maximum[1:] & is_maximum[:-1]) else np.inf


def select_frames(is_clipped: Bool[np.ndarray, " samples"]) -> Int[np.ndarray, "frames length"]:
    """Return the indices of frames that contain each clipped run with both neighbours, on which alone it depends."""
    starts, stops = np.flatnonzero(np.diff(is_clipped, prepend=False, append=False)).reshape(-1, 2).T
    length = min(max(int((stops - starts).max()) + 2, MIN_FRAME_LENGTH), len(is_clipped))
    if length > MAX_FRAME_LENGTH:
        raise ValueError(f"A clipped run has {length - 2} samples, but the limit is {MAX_FRAME_LENGTH - 2}.")
    firsts = [max(int(starts[0]) - 1, 0)]
    for start, stop in zip(starts, stops, strict=True):
        if stop >= firsts[-1] + length:
            firsts.append(max(int(start) - 1, 0))
    return np.minimum(firsts, len(is_clipped) - length)[:, None] + np.arange(length)


def declip_channel(audio: Float[np.ndarray, " samples"]) -> Restoration:
    """Restore the samples of `audio` that are at its clipping levels, and return the others unchanged."""
    low, high = -detect_level(-audio), detect_level(audio)
    is_clipped, curves = (audio <= low) | (audio >= high), np.tile(audio, (3, 1))
    if not is_clipped.any():
        return Restoration(audio, audio, audio, np.zeros(0, bool))
    frames = select_frames(is_clipped)
    pairs = np.stack([frames[:, :-1].ravel(), frames[:, 1:].ravel()], 1)
    pairs = pairs[~is_clipped[pairs].all(1)]
    if len(pairs) == 0:
        raise ValueError("Every sample is at a clipping level, so the scale of the jumps cannot be estimated.")
    law, length = lj.fit(lj.Laplace, audio[pairs], fixed="loc"), frames.shape[1]
    assert isinstance(law, lj.Laplace)
    prior = lj.LevyProcess(law, length, initial=lj.Gauss(np.abs(audio).max()))
    likelihood = lj.likelihoods.Clipped(lj.Gauss(NOISE_PER_JUMP_SCALE * law.scale), low, high)
    posterior = lj.posterior(
        jax.random.key(0), lj.Problem(prior, lj.Identity(length), likelihood=likelihood), audio[frames]
    )
    # A run that is cut off by the end of one frame is complete in the next, which overwrites it.
    for frame, *estimates in zip(
        frames, np.asarray(posterior.mean), *np.asarray(posterior.quantile([0.05, 0.95])), strict=True
    ):
        is_restored = is_clipped[frame] & (np.logical_or.accumulate(~is_clipped[frame]) | (frame[0] == 0))
        curves[:, frame[is_restored]] = np.array(estimates)[:, is_restored]
    return Restoration(curves[0], curves[1], curves[2], np.asarray(posterior.converged))


def save_figure(path: Path, audio: np.ndarray, result: Restoration, rate: int, clean: np.ndarray | None) -> None:
    """Plot one channel, and the 16 ms around its largest correction."""
    figure, time = Figure(figsize=(10, 5), layout="constrained"), np.arange(len(audio)) / rate
    is_near_peak = np.abs(time - time[np.abs(result.mean - audio).argmax()]) < 0.008
    for axes, shown in zip(figure.subplots(2), (slice(None), is_near_peak), strict=True):
        axes.fill_between(time[shown], result.lower[shown], result.upper[shown], alpha=0.3, label="90% band")
        axes.plot(time[shown], result.mean[shown], linewidth=1, label="posterior mean")
        axes.plot(time[shown], audio[shown], color="black", linewidth=1, label="clipped")
    if clean is not None:
        axes.plot(time[is_near_peak], clean[is_near_peak], ".", color="C3", markersize=3, label="original")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    axes.set(xlabel="time (s)")
    figure.savefig(path, dpi=90)


def main(output_directory: Path, wav: Path | None = None, start: float = 0, seconds: float = 1) -> list[Restoration]:
    """Declip an excerpt, and save the audio, its bands and a figure. Return the restoration of each channel."""
    audio, rate = load_excerpt(
        wav or Path(str(importlib.resources.files("amfm_decompy") / "sample.wav")), start, seconds
    )
    clean = None
    if wav is None:
        clean, level = audio[0], DEMO_LEVEL * np.abs(audio).max()
        audio = np.clip(audio, -level, level)
    results = [declip_channel(channel) for channel in audio]
    mean, lower, upper, converged = (np.concatenate(field) for field in zip(*results, strict=True))
    if len(converged) == 0:
        raise ValueError(
            f"{wav} is not clipped in this excerpt: no two adjacent samples are at the maximum or minimum."
        )
    is_restored = lower < upper
    print(f"Restored {is_restored.sum()} samples; {converged.sum()} of {len(converged)} frames converged")
    if clean is not None:
        before, after = (
            10 * np.log10(np.sum(clean**2) / np.sum((estimate - clean) ** 2)) for estimate in (audio[0], mean)
        )
        coverage = np.mean(((lower <= clean) & (clean <= upper))[is_restored])
        print(f"SNR {before:.1f} dB before and {after:.1f} dB after; {coverage:.0%} of the peaks are in the 90% band")

    output_directory.mkdir(parents=True, exist_ok=True)
    for name, values in {"mean": mean, "lower": lower, "upper": upper}.items():
        soundfile.write(output_directory / f"declipped_{name}.wav", values.reshape(audio.shape).T, rate, "FLOAT")
    channel = np.argmax([len(result.converged) for result in results])
    save_figure(output_directory / "declipping.png", audio[channel], results[channel], rate, clean)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", type=Path, nargs="?", help="a clipped recording")
    parser.add_argument("--start", type=float, default=0, help="start time of the excerpt, in seconds")
    parser.add_argument("--seconds", type=float, default=1, help="duration of the excerpt")
    parser.add_argument("--output", type=Path, default=Path("results/examples"), help="output directory")
    options = parser.parse_args()
    try:
        main(options.output, options.wav, options.start, options.seconds)
    except (ValueError, soundfile.LibsndfileError) as error:
        parser.error(str(error))
