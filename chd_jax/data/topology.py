"""Which sequences are neighbours, so that an event in one can cause events in the other."""

import dataclasses
from typing import Self

import numpy as np
import polars as pl
import scipy.sparse

from chd_jax.errors import InputError
from chd_jax.io import cells

ALL = "all"


@dataclasses.dataclass(frozen=True, eq=False)
class Topology:
    """Undirected edges between sequence ids.

    Attributes:
      edges: the distinct `source` and `target` ids, sorted, or None if all sequences are joined.
      ignored: how many of the input's edges were `unknown` to the log, `repeated` or `self` edges.
    """

    edges: pl.DataFrame | None
    ignored: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_columns(cls, sources: pl.Series, targets: pl.Series, ids: pl.Series) -> Self:
        """Keeps the edges between two different sequences among `ids`, each once."""
        first, second = (_normalize_ids(x, ids) for x in (sources, targets))
        given = pl.DataFrame({"source": first, "target": second})
        known = given.filter(pl.all_horizontal(pl.all().is_in(ids.implode())))
        if known.is_empty():
            raise InputError(
                f"No edge of the topology, such as {given.row(0)}, joins two of the log's "
                f"sequences, such as {ids[0]!r}. Spell the ids alike, and check --sequence."
            )
        proper = known.filter(pl.col("source") != pl.col("target"))
        edges = proper.select(
            source=pl.min_horizontal(pl.all()), target=pl.max_horizontal(pl.all())
        )
        edges = edges.unique().sort("source", "target")
        sizes = np.array([len(x) for x in (given, known, proper, edges)])
        return cls(
            edges,
            dict(zip(("unknown", "self", "repeated"), (-np.diff(sizes)).tolist(), strict=True)),
        )

    def build_adjacency(self, ids: pl.Series) -> scipy.sparse.csr_array | None:
        """Returns the symmetric `[ids, ids]` matrix of the edges, or None if all are joined."""
        if self.edges is None:
            return None
        indices = pl.all().replace_strict(ids, range(len(ids)), default=None, return_dtype=pl.Int64)
        pairs = self.edges.select(indices).drop_nulls().to_numpy().T
        entries = np.ones(pairs.size, np.int32), (pairs.ravel(), pairs[::-1].ravel())
        return scipy.sparse.csr_array(entries, (len(ids), len(ids)))

    def describe_edges(self) -> str:
        """The edges in use and those that were ignored, in words."""
        if self.edges is None:
            return "every sequence is a neighbour of every other"
        names = {"unknown": "with an id that the log lacks", "repeated": "repeated"}
        names["self"] = "from a sequence to itself"
        ignored = [f"{count:,} {names[key]}" for key, count in self.ignored.items() if count]
        edges = f"{len(self.edges):,} edge{'s' * (len(self.edges) != 1)}"
        return f"{edges}; ignored: {', '.join(ignored)}" if ignored else edges


def _normalize_ids(values: pl.Series, ids: pl.Series) -> pl.Series:
    """Returns `values` as text. Where `ids` are distinct numbers, `7.0` becomes their `7`."""
    texts, numbers = cells.as_text(values).str.normalize("NFC"), ids.cast(float, strict=False)
    if numbers.has_nulls() or not numbers.is_unique().all() or (numbers.abs() >= 2**53).any():
        return texts
    return (
        texts.cast(float, strict=False).replace_strict(numbers, ids, default=None).fill_null(texts)
    )
