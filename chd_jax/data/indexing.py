"""Index arithmetic on ragged groups, without a loop over the groups."""

import numpy as np


def expand_ranges(begins: np.ndarray | int, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the range of each index in all ranges `begins:ends`, and that index."""
    lengths = ends - begins
    groups = np.arange(len(lengths)).repeat(lengths)
    return groups, np.arange(len(groups)) + (ends - lengths.cumsum())[groups]


def rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Returns the position of each entry among its equals in the ascending `groups`."""
    return np.arange(len(groups)) - groups.searchsorted(groups)
