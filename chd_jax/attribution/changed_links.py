"""Links that plainly differ between a log and the one that the run was trained on."""

import numpy as np
import polars as pl

from chd_jax.attribution.plain_counts import PlainCounter
from chd_jax.counterfactual.simulation import list_mark_links
from chd_jax.data.windows import WindowSource
from chd_jax.models.links.history import HistoryIndex
from chd_jax.report.overview import ChangedLink
from chd_jax.report.wording import round_span_up
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.run import Run

_MAX_P_VALUE = 1e-4  # Of a pair that the model lacks, for it to be counted at all.
_MAX_PAIRS = 200
_SCALE_STEP = 2


def find_changed_links(
    read: EncodedLog, links: pl.DataFrame, min_ratio: float = 2.0, min_z_score: float = 5.0
) -> list[ChangedLink]:
    """Compares plain counts with those of the run's test split. The clearest change comes first.

    A link's strength is the events that follow a cause within a window, less those that follow
    comparable moments. Each effect gets at most one link.

    Args:
      read: a log that the run was not trained on.
      links: its `build_link_table`.
      min_ratio: of the two strengths.
      min_z_score: of their difference.
    """
    run = read.run
    if not isinstance(run, Run) or not (inference := run.backend.get_link_inference(read.source)):
        return []
    encoding, names, index = run.encoding, run.encoding.mark_names, inference.index
    stored = WindowSource.from_events(run.test, encoding, run.config.window).to_observed_log(
        encoding
    )
    earlier = HistoryIndex(stored, index.scales, len(encoding.kind_marks))
    counters = [(x, PlainCounter(x)) for x in (earlier, index)]
    clear = links.filter(pl.col("p_value") < _MAX_P_VALUE).select("cause", "effect").rows()
    pairs = [(names.index(cause), names.index(effect)) for cause, effect in clear]
    pairs += map(tuple, list_mark_links(read, inference)[0].T.tolist())
    windows = [
        round_span_up(x * encoding.scale, encoding.dated)
        for x in index.scales[1:-1:_SCALE_STEP].tolist()
    ]
    found: list[tuple[float, ChangedLink]] = []
    for cause, effect in list(dict.fromkeys(pairs))[:_MAX_PAIRS]:
        kinds = np.flatnonzero(encoding.kind_marks == effect).tolist()
        causes = [(np.flatnonzero(x.log.marks == cause), counter) for x, counter in counters]
        if min(counts := [len(events) for events, _ in causes]) == 0:
            continue
        followed = np.array(
            [
                [x.find_followed(events, kinds, w / encoding.scale).sum() for events, x in causes]
                for w in windows
            ]
        )
        pooled = followed.sum(axis=1) / sum(counts)
        shares = followed / counts
        # The variance is doubled for the comparable moments, which are counted only if need be.
        errors = np.sqrt(2 * pooled * (1 - pooled) * np.reciprocal(counts, dtype=float).sum())
        z_scores = abs(shares[:, 1] - shares[:, 0]) / (errors + 1e-9)
        if z_scores[best := int(z_scores.argmax())] < min_z_score:
            continue
        results = [
            x.count_pairs(events, kinds, windows[best] / encoding.scale) for events, x in causes
        ]
        excesses = np.array([x.with_cause - (x.without_cause or 0) for x in results])
        # −log(1 − share) is the mean number of events, if they are Poisson.
        strengths = [
            np.log(
                (1 + 1 / x.cause_count - (x.without_cause or 0))
                / (1 + 1 / x.cause_count - x.with_cause)
            )
            for x in results
        ]
        is_large = np.ptp(strengths) >= (1 - 1 / min_ratio) * np.abs(strengths).max()
        if is_large and np.ptp(excesses) >= min_z_score * errors[best]:
            link = ChangedLink(names[cause], names[effect], windows[best], *shares[best].tolist())
            found.append((z_scores.item(best), link))
    by_effect: dict[str, ChangedLink] = {}
    for _, link in sorted(found, reverse=True):
        by_effect.setdefault(link.effect, link)
    return list(by_effect.values())
