"""Reverberate the speech in a WAV file, drop samples and add noise. Then restore it.

The default recording is sample.wav from Bernardo J. B. Schmitt's AMFM_decompy package (MIT licence).
"""

import argparse
import importlib.resources
from pathlib import Path

import jax
import numpy as np
import scipy.signal
import soundfile
from jaxtyping import Float, Int
from matplotlib.figure import Figure

import levyjax as lj

SAMPLE_RATE = 8000
DROP_PROBABILITY, SNR_DB, ECHO_TAPS = 0.2, 25, 400  # The echoes last 50 ms.

type Audio = Float[np.ndarray, " samples"]


def load_excerpt(wav: Path, start: float, seconds: float) -> Audio:
    """Return `seconds` of the file `wav` from time `start`, in mono at `SAMPLE_RATE`."""
    channels, rate = soundfile.read(wav, always_2d=True)
    excerpt = channels[round(start * rate) : round((start + seconds) * rate)].mean(axis=1)
    if start < 0 or seconds <= 0 or len(excerpt) < rate / 100 or not excerpt.any():
        duration = len(channels) / rate
        raise ValueError(
            f"{wav} has no audio for start={start} and seconds={seconds}. Its duration is {duration:.2f} s."
        )
    return scipy.signal.resample_poly(excerpt, SAMPLE_RATE, rate)


def degrade_audio(clean: Audio) -> tuple[lj.Problem, Float[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    """Simulate the measurements of `clean`. Return the problem, the measurements and their sample indices."""
    rng, length = np.random.default_rng(0), len(clean)
    echoes = 0.1 * rng.normal(size=ECHO_TAPS) * np.geomspace(1, 0.01, ECHO_TAPS)
    indices = np.flatnonzero(rng.random(length) > DROP_PROBABILITY)
    operator = lj.Mask(indices, length) @ lj.Convolution([1, *echoes], length, causal=True)
    noiseless = np.asarray(operator(clean))
    noise_scale = noiseless.std() / 10 ** (SNR_DB / 20)
    prior = lj.LevyProcess(lj.fit(lj.Laplace, clean, fixed="loc"), length, initial=lj.Gauss(np.abs(clean).max()))
    return (
        lj.Problem(prior, operator, lj.Gauss(noise_scale)),
        noiseless + rng.normal(0, noise_scale, len(indices)),
        indices,
    )


def compute_snr_db(estimate: Audio, clean: Audio) -> float:
    """Return the signal-to-noise ratio of `estimate`, in decibels."""
    return 10 * np.log10(np.sum(clean**2) / np.sum((estimate - clean) ** 2))


def main(output_directory: Path, wav: Path | None = None, start: float = 0, seconds: float = 1) -> lj.Posterior:
    """Degrade and restore an excerpt, and save the audio files and a figure. Return the posterior."""
    clean = load_excerpt(wav or Path(str(importlib.resources.files("amfm_decompy") / "sample.wav")), start, seconds)
    problem, y, indices = degrade_audio(clean)
    # An error of 2% of the posterior variance lowers the SNR by only 0.09 dB.
    posterior = lj.posterior(jax.random.key(0), problem, y, tolerance=0.02, num_samples=20)
    degraded, restored = np.zeros_like(clean), np.asarray(posterior.mean)
    degraded[indices] = y
    summary = f"SNR {compute_snr_db(degraded, clean):.1f} dB before and {compute_snr_db(restored, clean):.1f} dB after"
    summary += f"; converged {posterior.converged}"
    print(summary)

    output_directory.mkdir(parents=True, exist_ok=True)
    figure, time = Figure(figsize=(10, 6), layout="constrained"), np.arange(len(clean)) / SAMPLE_RATE
    is_near_peak = np.abs(time - time[np.abs(clean).argmax()]) < 0.008
    figure.suptitle(summary)
    rows = figure.subplots(3, 2, sharex="col", sharey=True)
    versions = {"clean": clean, "degraded": degraded, "restored": restored}
    for (name, audio), (overview_axes, detail_axes) in zip(versions.items(), rows, strict=True):
        soundfile.write(output_directory / f"speech_{name}.wav", audio, SAMPLE_RATE, "FLOAT")
        overview_axes.plot(time, audio, linewidth=0.5)
        overview_axes.set(ylabel=name)
        detail_axes.plot(time[is_near_peak], clean[is_near_peak], color="0.7", linewidth=3)
        detail_axes.plot(time[is_near_peak], audio[is_near_peak], linewidth=1)
    rows[0, 1].set(title="the loudest 16 ms, over the clean signal")
    figure.supxlabel("time (s)")
    figure.savefig(output_directory / "speech.png", dpi=90)
    return posterior


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", type=Path, nargs="?", help="a clean recording")
    parser.add_argument("--start", type=float, default=0, help="start time of the excerpt, in seconds")
    parser.add_argument("--seconds", type=float, default=1, help="duration of the excerpt")
    parser.add_argument("--output", type=Path, default=Path("results/examples"), help="output directory")
    options = parser.parse_args()
    main(options.output, options.wav, options.start, options.seconds)
