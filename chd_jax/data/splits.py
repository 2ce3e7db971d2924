"""Seeded splits into training, validation and test events."""

import itertools
from typing import NamedTuple

import numpy as np

from chd_jax.config import DataSettings
from chd_jax.data.events import Events
from chd_jax.data.hashing import hash_integers, hash_sequences, hash_with_seed
from chd_jax.data.observation import with_observation_ends
from chd_jax.data.ties import compute_canonical_order
from chd_jax.io.tables import SPLITS

_TRAIN, _VALIDATION, _TEST = range(len(SPLITS))
_BLOCK = 10  # One sequence in each ten is for validation, and one for the test.
_LEAST_SHARES = (0.55, 0.02, 0.02)
_TIME_SHARES = (0.0, 0.7, 0.85, 1.0)
_SHARED_TIME_SHARES = (0.8, 0.9)


class Splits(NamedTuple):
    """No event is in two of these, so no target is shared."""

    train: Events
    validation: Events
    test: Events


def split_events(events: Events, settings: DataSettings, use_silence: bool = False) -> Splits:
    """Splits by sequence or, where sequences are too few or too uneven for that, by time.

    A data set's own splits are kept. Sequences of one event are left out, unless `use_silence`
    is set. Then they go to training, since the silence after that event is evidence.
    Neighbours are not independent, so with a topology all sequences are cut at the same two times.
    """
    events = with_observation_ends(events)
    keys = hash_sequences(events, settings.split_seed)
    if settings.simultaneous:
        events = events.take(compute_canonical_order(events))
        events = events.select(_sort_by_content(events))
        keys = hash_with_seed(np.arange(len(keys)), settings.split_seed)
    if events.topology:
        cuts = np.quantile(events.times, _SHARED_TIME_SHARES, method="lower")
        return Splits(
            *itertools.starmap(events.select_period, itertools.pairwise([-np.inf, *cuts, np.inf]))
        )
    usable = np.flatnonzero(events.lengths >= 2)
    lengths = events.lengths[usable]
    labels = np.full(len(usable), _TRAIN) if events.splits is None else events.splits[usable]
    keys = keys[usable]
    for label in (_TEST, _VALIDATION):
        if not (labels == label).any():
            train = np.flatnonzero(labels == _TRAIN)
            block = _BLOCK - ((labels == _TEST).any() and events.splits is None)
            labels[train[_sample_each_block(lengths[train], keys[train], block)]] = label
    shares = np.bincount(labels, lengths, len(SPLITS)) / max(lengths.sum(), 1)
    if events.splits is None and (shares < _LEAST_SHARES).any():
        edges = [np.round(share * lengths).astype(int) for share in _TIME_SHARES]
        return Splits(*(events.select(usable, *edges[i : i + 2]) for i in range(len(SPLITS))))
    parts = [usable[labels == i] for i in range(len(SPLITS))]
    if use_silence and events.splits is None:
        parts[_TRAIN] = np.union1d(parts[_TRAIN], np.flatnonzero(events.lengths == 1))
    return Splits(*map(events.select, parts))


def _sort_by_content(events: Events) -> np.ndarray:
    """An order of the sequences that depends on neither their ids nor the unit of time."""
    count, sequence_indices = (
        len(events.lengths),
        np.repeat(np.arange(len(events.lengths)), events.lengths),
    )
    positions = np.arange(len(events)) - events.offsets[sequence_indices]
    marks = hash_integers(positions * len(events.mark_names) + events.marks) >> np.uint64(40)
    sums = [
        np.bincount(sequence_indices, x, count)
        for x in (events.times * positions, events.times, marks)
    ]
    return np.lexsort((*sums, events.lengths))


def _sample_each_block(lengths: np.ndarray, keys: np.ndarray, block: int) -> np.ndarray:
    """Draws from blocks of similar length, so that every split gets its share of long sequences."""
    if len(keys) < 2:
        return np.zeros(0, int)
    block = min(block, len(keys))
    # Ties in length are broken by other bits of the key than those that draw.
    order = np.lexsort((keys.astype(np.uint16), -lengths))
    blocks = order[: len(keys) // block * block].reshape(-1, block)
    return blocks[np.arange(len(blocks)), keys[blocks].argmin(axis=1)]
