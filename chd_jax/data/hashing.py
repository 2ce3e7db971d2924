"""Random numbers that depend on what an event is, not on where it stands in a file."""

import zlib

import numpy as np

from chd_jax.data.events import Events


def hash_integers(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function: a bijection on uint64 whose outputs look independent."""
    x = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def hash_with_seed(values: np.ndarray, seed: int) -> np.ndarray:
    """A uint64 for each value that depends only on it and on the seed."""
    return hash_integers(values.astype(np.uint64) ^ hash_integers(np.array([seed])))


def hash_sequences(events: Events, seed: int) -> np.ndarray:
    """A uint64 for each sequence that depends only on the seed and on its id."""
    ids = np.fromiter((zlib.crc32(name.encode()) for name in events.sequence_ids), np.uint64)
    return hash_with_seed(ids, seed)


def draw_event_uniforms(events: Events, seed: int) -> np.ndarray:
    """A number in [0, 1) for each event, from the seed, its sequence's id and its position."""
    first = events.offsets[:-1].astype(np.uint64)
    keys = np.repeat(hash_sequences(events, seed) - first, events.lengths)
    keys += np.arange(len(events), dtype=np.uint64)
    return (hash_integers(keys) >> np.uint64(11)) * 2.0**-53
