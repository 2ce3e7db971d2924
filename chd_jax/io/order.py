"""Puts events in order: by sequence, by time, and ties as they happened."""

import numpy as np
import polars as pl


def compute_event_order(sequences: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The rows in store order. Ties keep theirs, reversed where a sequence runs newest first."""
    rows = _sort_stably(sequences)
    rises, falls = _find_directions(sequences[rows], times[rows])
    newest_first = falls & ~rises
    # A sequence whose times are all equal has no direction of its own, and follows the file.
    if not rises.any() and (falls.any() or (times[0] > times[-1] and (np.diff(times) <= 0).all())):
        newest_first[:] = True
    if newest_first.any():
        lengths = np.bincount(sequences)
        mirror = np.repeat(2 * np.cumsum(lengths) - lengths - 1, lengths)
        flipped = np.flatnonzero(np.repeat(newest_first, lengths))
        rows[flipped] = rows[mirror[flipped] - flipped]
    if (rises & falls).any():
        # Two sorts, since Polars needs much more memory for one by both keys.
        rows = rows[_sort_stably(times[rows])]
        rows = rows[_sort_stably(sequences[rows])]
    return rows


def is_jumbled(sequences: np.ndarray, times: np.ndarray) -> bool:
    """Whether times, given a sequence at a time, both rise and fall in a tenth of their steps."""
    steps = np.diff(times)[sequences[1:] == sequences[:-1]]
    return min(np.sum(steps > 0), np.sum(steps < 0)) > len(steps) / 10


def _sort_stably(keys: np.ndarray) -> np.ndarray:
    order = pl.DataFrame({"key": keys}).select(pl.arg_sort_by("key", maintain_order=True))
    return order.to_series().to_numpy(writable=True)


def _find_directions(sequences: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each sequence's time ever rises, and ever falls, given events grouped by sequence."""
    within = sequences[1:] == sequences[:-1]
    rises, falls = np.zeros((2, sequences[-1] + 1), bool)
    before, after, later_sequences = times[:-1], times[1:], sequences[1:]
    is_rise, is_fall = within & (after > before), within & (after < before)
    rises[later_sequences[is_rise]] = True
    falls[later_sequences[is_fall]] = True
    return rises, falls
