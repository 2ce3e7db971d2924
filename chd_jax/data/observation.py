"""Until when each sequence was observed, and whether the sequences share a clock."""

import dataclasses

import numpy as np

from chd_jax.data.events import Events

LAST_EVENT = "last_event"


def get_last_times(events: Events) -> np.ndarray:
    """Returns the time of each sequence's last event. It is arbitrary for an empty sequence."""
    return events.times[np.maximum(events.offsets[1:] - 1, 0)]


def has_shared_clock(events: Events) -> bool:
    """Returns False if several sequences all start at time 0, so that times are ages."""
    first_times = events.times[events.offsets[:-1][events.lengths > 0]]
    return len(first_times) == 1 or bool(first_times.any())


def compute_observation_ends(events: Events) -> np.ndarray:
    """Returns the time until which each sequence was observed, `[sequences]`.

    That is `events.ends` if it is set, and otherwise the log's last time. Where the sequences
    have no shared clock, or were truncated at a fixed length, each one's last event stands for it.
    """
    if events.ends is not None:
        return events.ends
    lengths = events.lengths
    is_longest = lengths == lengths.max()
    # Truncation leaves a point mass at the maximum length, above that of the next shorter one.
    is_truncated = is_longest.sum() > max(1, 4 * np.sum(lengths == lengths.max() - 1))
    last_times = get_last_times(events)
    if not has_shared_clock(events):
        return last_times
    # A workflow also has a maximum length, but there one mark ends all of the longest sequences.
    last_marks = events.marks[events.offsets[1:][is_longest] - 1]
    is_workflow = len(events.mark_names) > 1 and (last_marks == last_marks[0]).all()
    is_cut = is_longest & (is_truncated and not is_workflow)
    return np.where(is_cut, last_times, events.times.max())


def with_observation_ends(events: Events) -> Events:
    """Returns `events` with `ends` set, so that a subset keeps the ends of the whole log."""
    return dataclasses.replace(events, ends=compute_observation_ends(events))
