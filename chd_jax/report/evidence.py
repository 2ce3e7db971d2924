"""The evidence that a model fits, as table cells and sentences."""

import math
from collections.abc import Mapping
from typing import Any

from chd_jax.data.fit_metrics import is_better_than_baseline
from chd_jax.report.about import About
from chd_jax.report.wording import format_count, format_number

LEVEL = 0.05
TEST_SPLIT = "the test split"


def get_fits(about: About) -> dict[str, Mapping[str, Any]]:
    """The known fits by what they were measured on, with the log at hand first."""
    fits = {"this log": about.log_fit, TEST_SPLIT: about.fit}
    return {measured_on: fit for measured_on, fit in fits.items() if fit}


def format_verdict(fit: Mapping[str, Any], measured_on: str) -> str:
    """Whether the model is worth explaining, in plain words."""
    if not is_better_than_baseline(fit):
        return (
            f"On {measured_on}, the model predicts no better than a baseline that ignores the "
            "history. Do not trust its explanations."
        )
    return (
        f"On {measured_on}, the model predicts better than a baseline that ignores the history. "
        f"It guesses the next kind of event {fit['mark_accuracy']:.0%} of the time, and the "
        f"baseline {fit['poisson_mark_accuracy']:.0%}."
    )


def build_comparison(fit: Mapping[str, Any], measured_on: str) -> list[tuple[str, str, str]]:
    """A header, then each measure for the model and for the Poisson baseline."""
    nats, percent = "{:z.3f}".format, "{:.1%}".format
    measures = [
        ("NLL", "test_nll", "poisson_nll", nats),
        ("NLL of the time", "time_nll", "poisson_time_nll", nats),
        ("NLL of the kind", "mark_nll", "poisson_mark_nll", nats),
        ("Next-kind accuracy", "mark_accuracy", "poisson_mark_accuracy", percent),
        ("Next-time error", "time_error", "poisson_time_error", format_number),
    ]
    rows = [(name, show(fit[model]), show(fit[base])) for name, model, base, show in measures]
    return [(f"On {measured_on}", fit["name"], "Poisson"), *rows]


def describe_convention(fit: Mapping[str, Any]) -> str:
    """What the measures are taken over, and in which unit."""
    return (
        "NLL is the negative log-likelihood, in nats per event, and lower is better. "
        f"{format_count(fit['events'], 'event')} were scored, with time in {fit['unit']}. That "
        "leaves out those at the first time of each sequence, and a large log is sampled. "
        "The next-time error is the mean absolute error of the median next time, in that unit."
    )


def format_rescaling_result(fit: Mapping[str, Any]) -> str:
    """The time-rescaling test's figures."""
    statistic, p_value = fit["rescaling"]["statistic"], fit["rescaling"]["p_value"]
    p = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    return f"Kolmogorov-Smirnov distance {statistic:.3f}, {p}"


def format_rescaling_verdict(fit: Mapping[str, Any]) -> str:
    """Whether the model passes the time-rescaling test."""
    outcome = "passes" if fit["rescaling"]["p_value"] >= LEVEL else "fails"
    return (
        f"The model {outcome} the time-rescaling test at the {LEVEL:.0%} level "
        f"({format_rescaling_result(fit)})."
    )


def compute_rescaling_band(fit: Mapping[str, Any]) -> float:
    """How far a right model's quantiles may stray: the Dvoretzky-Kiefer-Wolfowitz bound."""
    return math.sqrt(math.log(2 / LEVEL) / (2 * fit["rescaling"].get("samples", fit["events"])))
