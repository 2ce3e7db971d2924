"""Kinds: a mark's events, divided by their attributes wherever those change what follows.

A model reads an event's kind, and predicts only its mark. Kinds come from a decision tree, so they
need no scaling, can be put into words, and leave the model as it was if the attributes are noise.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from chd_jax.errors import InputError

# Maps an attribute and a comparison to the bound, if that has one.
_Conditions = dict[tuple[str, str], str]


class Split(NamedTuple):
    """Makes a new kind of those events of the kind `parent` that meet a condition.

    Mark m starts as kind m, and split i makes kind `marks + i`. That is the rarer side, so a value
    that training never saw counts as the usual case.
    """

    parent: int
    attribute: str
    missing: bool = False  # Whether events without a value move.
    threshold: float | None = None  # For a number: those from here up move, or those `below`.
    below: bool = False
    categories: tuple[str, ...] = ()  # For a text: those that move.

    def is_satisfied(self, values: pl.Series) -> np.ndarray:
        """Whether each value meets the condition."""
        if self.threshold is not None:
            meets = (_parse_numbers(values, self.attribute) >= self.threshold) ^ self.below
        elif (
            values.dtype.is_numeric()
        ):  # A later log may hold only the codes that look like numbers.
            meets = values.is_in(
                pl.Series(self.categories, dtype=pl.String)
                .cast(float, strict=False)
                .drop_nulls()
                .implode()
            )
        else:
            meets = values.is_in(self.categories)
        return np.where(values.is_null(), self.missing, meets.fill_null(False))


def assign_kinds(
    marks: np.ndarray, attributes: Mapping[str, pl.Series], splits: Sequence[Split], num_marks: int
) -> np.ndarray:
    """int32[events]: each one's kind."""
    kinds = marks.copy()
    for kind, split in enumerate(splits, start=num_marks):
        own = np.flatnonzero(kinds == split.parent)
        kinds[own[split.is_satisfied(attributes[split.attribute].gather(own))]] = kind
    return kinds


def get_kind_marks(splits: Sequence[Split], num_marks: int) -> np.ndarray:
    """int[kinds]: the mark that each belongs to."""
    marks = list(range(num_marks))
    for split in splits:
        marks.append(marks[split.parent])
    return np.array(marks)


def describe_kinds(chosen: Sequence[int], splits: Sequence[Split], num_marks: int) -> str:
    """Some kinds of one mark in words, such as "amount at least 5,000 and channel web"."""
    paths: list[tuple[tuple[int, bool], ...]] = [()] * num_marks
    for number, split in enumerate(splits):
        paths.append((*paths[split.parent], (number, True)))
        paths[split.parent] += ((number, False),)
    requested = {paths[kind] for kind in chosen}
    # Where both sides of a split are wanted, it need not be named.
    while both := [
        x[:-1] for x in requested if x and x[-1][1] and (*x[:-1], (x[-1][0], False)) in requested
    ]:
        requested = {x for x in requested if x[:-1] != both[0]} | {both[0]}
    alternatives = [
        _list_conditions([(splits[number], moved) for number, moved in path])
        for path in sorted(requested)
    ]
    while joins := [
        (lower, upper, joined)
        for lower, upper in itertools.permutations(alternatives, 2)
        if (joined := _join_ranges(lower, upper)) is not None
    ]:
        lower, upper, joined = joins[0]
        alternatives = [joined if x is lower else x for x in alternatives if x is not upper]
    return ", or ".join(
        " and ".join(" ".join(filter(None, [*key, bound])) for key, bound in conditions.items())
        for conditions in alternatives
    )


def _list_conditions(path: Sequence[tuple[Split, bool]]) -> _Conditions:
    conditions = {}  # A later bound on the same side is always the tighter.
    for split, moved in path:
        if split.threshold is not None:
            side = "at least" if moved != split.below else "under"
            conditions[split.attribute, side] = f"{split.threshold:,.10g}"
        else:
            names = [*split.categories, *["missing"] * split.missing]
            listing = " or ".join(names[:4]) + f" or {len(names) - 4} more" * (len(names) > 4)
            conditions[split.attribute, f"{'' if moved else 'not '}{listing}"] = ""
    return conditions


def _join_ranges(lower: _Conditions, upper: _Conditions) -> _Conditions | None:
    """Returns their union if they differ only in adjacent ranges of one number, and else None."""
    for name, _ in lower:
        start, end = (name, "at least"), (name, "under")
        others = [{k: v for k, v in x.items() if k not in (start, end)} for x in (lower, upper)]
        if end in lower and lower[end] == upper.get(start) and others[0] == others[1]:
            bounds = {key: x[key] for key, x in ((start, lower), (end, upper)) if key in x}
            return bounds | others[0]
    return None


def _parse_numbers(values: pl.Series, name: str) -> pl.Series:
    numbers = values.cast(float, strict=False)
    if len(odd := values.filter(numbers.is_null() & values.is_not_null())):
        raise InputError(
            f"The attribute {name!r} held numbers in training, but here has {odd[0]!r}. "
            "Correct it or leave it empty."
        )
    return numbers
