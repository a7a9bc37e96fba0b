"""Fill gaps in a share price, with credible bands, under three laws fitted to its daily returns.

The data are Google's closing prices from 2004 to 2008, from the sample data of Matplotlib.
"""

import argparse
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float
from matplotlib import cbook, dates
from matplotlib.figure import Figure

import levyjax as lj

LAWS: tuple[type[lj.Law], ...] = (lj.Gauss, lj.Laplace, lj.StudentT)
DAY_COUNT = 260  # The last year is inpainted, with laws fitted to the years before it.
IS_OBSERVED = (np.arange(DAY_COUNT) + 42) % 65 >= 20  # Mask 20 trading days in the middle of each quarter.
NOISE_SCALE = 1e-4  # The rounding error of a log price.


def load_log_prices() -> tuple[np.ndarray, Float[np.ndarray, " days"]]:
    """Return the dates and the log closing prices."""
    table = np.load(str(cbook.get_sample_data("goog.npz", asfileobj=False)))["price_data"]
    return table["date"], np.log(table["close"])


def inpaint_prices(
    law: lj.Law, log_prices: Float[np.ndarray, " days"], is_observed: Bool[np.ndarray, " days"]
) -> lj.Posterior:
    """Return the posterior of all log prices, given the observed ones and the `law` of the daily returns."""
    # A price does not start near 0, so the first sample has a separate law.
    prior = lj.LevyProcess(law, len(is_observed), initial=lj.Gauss(scale=1.0, loc=log_prices[is_observed][0]))
    problem = lj.Problem(prior, lj.Mask(np.flatnonzero(is_observed), len(is_observed)), noise=lj.Gauss(NOISE_SCALE))
    return lj.posterior(jax.random.key(0), problem, log_prices[is_observed], num_samples=1000)


def main(output_directory: Path) -> dict[str, lj.Posterior]:
    """Fit each law, inpaint the gaps and save a figure. Return the posteriors by law name."""
    days, log_prices = load_log_prices()
    history, days, recent = log_prices[:-DAY_COUNT], days[-DAY_COUNT:], log_prices[-DAY_COUNT:]
    figure, posteriors = Figure(figsize=(10, 7), layout="constrained"), {}
    rows = figure.subplots(len(LAWS), 2, width_ratios=(3, 1), sharex="col", sharey="col")

    for law_class, (price_axes, return_axes) in zip(LAWS, rows, strict=True):
        name, law = law_class.__name__, lj.fit(law_class, history)
        posterior = posteriors[name] = inpaint_prices(law, recent, IS_OBSERVED)
        lower, median, upper = np.asarray(posterior.quantile([0.05, 0.5, 0.95]))
        coverage = np.mean(((lower <= recent) & (recent <= upper))[~IS_OBSERVED])
        parameters = ", ".join(f"{field} {getattr(law, field):.3g}" for field in law.parameter_kinds)
        log_prob = eqx.filter_jit(law.log_prob)
        log_density = np.asarray(log_prob(np.diff(recent))).mean()
        print(
            f"{name}: log density {log_density:.2f} per day; coverage {coverage:.0%}; converged {posterior.converged}"
        )

        price_axes.fill_between(days, np.exp(lower), np.exp(upper), alpha=0.3, linewidth=0, label="90% band")
        price_axes.plot(days, np.exp(median), label="posterior median")
        price_axes.plot(days, np.where(IS_OBSERVED, np.exp(recent), np.nan), "k", label="observed")
        price_axes.plot(days[~IS_OBSERVED], np.exp(recent[~IS_OBSERVED]), ".", color="C3", markersize=3, label="hidden")
        price_axes.set(title=name + ("" if posterior.converged else " (not converged)"), ylabel="price ($)")
        _, edges, _ = return_axes.hist(np.diff(history), 40, density=True, log=True, color="0.8")
        returns = np.linspace(edges[0], edges[-1], 300)
        return_axes.plot(returns, np.exp(log_prob(returns)))
        return_axes.set(ylim=(0.05, 60), ylabel="density")
        return_axes.set_title(parameters, fontsize="small")

    rows[0, 0].legend()
    rows[-1, 0].xaxis.set_major_formatter(dates.DateFormatter("%b %Y"))
    rows[-1, 1].set(xlabel="daily log return")
    output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(output_directory / "prices.png", dpi=90)
    return posteriors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("results/examples"), help="output directory")
    main(parser.parse_args().output)
