"""Whether to trust the answers of `why` on one log, in plain words."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chd_jax.report import evidence, sentences, wording
from chd_jax.report.about import About

NOT_PROOF = (
    "These are the model's reasons, not proven causes: something that the log does not record "
    "may lie behind both events."
)


class VerdictLimits(NamedTuple):
    """Past any of these, the verdict names a doubt.

    Attributes:
      min_log_size: the events of the log.
      max_contradicted_share: of the significant links.
      max_rescaling_distance: the Kolmogorov-Smirnov distance of the time-rescaling test.
      max_unknown_share: of the targets, whose mark the model never saw.
      max_diffuse_share: of the targets, if there are at least `min_answer_count`.
    """

    min_log_size: int = 1000
    max_contradicted_share: float = 0.25
    max_rescaling_distance: float = 0.1
    max_unknown_share: float = 0.1
    max_diffuse_share: float = 0.3
    min_answer_count: int = 100


DEFAULT_LIMITS = VerdictLimits()


class Verdict(NamedTuple):
    level: str  # "good", "doubtful" or "bad".
    headline: str
    reasons: list[str]


def choose_verdict(
    about: About,
    statuses: Mapping[str, int],
    unknown: int,
    link_count: int = 0,
    contradicted_count: int = 0,
    changes: Sequence[str] = (),
    limits: VerdictLimits = DEFAULT_LIMITS,
) -> Verdict:
    """Returns the verdict on the causes that the answers and the findings name.

    Args:
      about: gives `link_gain`, the evidence from held-out events.
      statuses: the number of answers of each status.
      unknown: the number of targets whose mark the model does not know.
      link_count: the significant links that are shown.
      contradicted_count: those that are not, since plain counts or their own cases go against them.
      changes: sentences on how the log differs from the one that the run was trained on.
      limits: the thresholds of each doubt.
    """
    gain = about.link_gain
    if gain is None or not (about.log_fit or about.fit):
        reason = "The log has too few events at different times to test the model on."
        return Verdict("doubtful", "Read these answers as hints.", [reason, NOT_PROOF])
    doubts = [*changes, *_list_doubts(about, statuses, unknown, limits)]
    if contradicted_count > limits.max_contradicted_share * (link_count + contradicted_count):
        doubts.append(
            f"The log's own counts go against {contradicted_count:,} of its "
            f"{link_count + contradicted_count:,} links, which are not shown."
        )
    events = wording.format_count(int(gain["events"]), "held-out event")
    interval = " to ".join(map(_format_change, (gain["low"], gain["high"])))
    merit = (
        f"On {events}, earlier events change the likelihood of each by "
        f"{_format_change(gain['gain'])} (95% interval {interval})."
    )
    has_causes = link_count or any(statuses[x] for x in ("explained", "surprising", "diffuse"))
    if not has_causes and gain["low"] <= 0:
        merit = f"The model names no cause, and {events} give no reason to."
    elif gain["high"] < 0:
        reason = "So the causes that the model names make its predictions worse."
        return Verdict("bad", "Do not rely on these answers.", [merit, reason, *changes])
    elif gain["low"] <= 0:
        doubts.insert(0, "That is too little to confirm the causes that the model names.")
    if doubts:
        return Verdict("doubtful", "Read these answers with care.", [merit, *doubts, NOT_PROOF])
    return Verdict("good", "These answers are a fair guide to this log.", [merit, NOT_PROOF])


def _list_doubts(
    about: About, statuses: Mapping[str, int], unknown: int, limits: VerdictLimits
) -> list[str]:
    fit = about.log_fit or about.fit
    assert fit
    total, doubts = sum(statuses.values()), []
    if about.log_size is not None and about.log_size < limits.min_log_size:
        size = wording.format_count(about.log_size, "event")
        doubts.append(f"The log has only {size}, so chance can pass for a pattern.")
    rescaling = fit["rescaling"]
    if (
        rescaling["statistic"] > limits.max_rescaling_distance
        and rescaling["p_value"] < evidence.LEVEL
    ):
        doubts.append("It often misjudges how soon the next event comes, so its rates are rough.")
    if unknown > limits.max_unknown_share * total:
        share = wording.format_percent(unknown / total)
        doubts.append(f"It has no answer for {share} of these events: it never saw their kind.")
    if total >= limits.min_answer_count and statuses["diffuse"] > limits.max_diffuse_share * total:
        share = wording.format_percent(statuses["diffuse"] / total)
        doubts.append(f"For {share} of these events too many earlier ones add up to be listed.")
    return doubts


def _format_change(gain: float) -> str:
    """`+3%` or `×40`, for a `gain` in nats."""
    if abs(gain) < math.log(2):
        return f"{100 * math.expm1(gain):+.2g}%" if abs(gain) > 1e-4 else "0%"
    return sentences.format_factor(math.exp(max(-100, min(gain, 100))))
