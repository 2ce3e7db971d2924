"""Runs one other library on one log, in an environment that has it. It needs no chd_jax.

python experiments/drivers_peers.py METHOD LOG.npz RESULT.npz SECONDS

The log holds `sequences`, `times`, `marks` and, if it has them, `ends` and `adjacency`.
The result holds `scores` and `links` as `[cause, effect]`, and the `cpu` seconds.
The process is killed after `SECONDS` of CPU.
"""

import resource
import sys
import time
from typing import Any

import numpy as np

_DECAYS = (0.1, 1.0, 10.0)  # Times the inverse of the median gap.


def run_adm4(log: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """tick's ADM4 at three decays, of which the benchmark takes the best. It names no links."""
    from tick.hawkes import HawkesADM4

    size, gaps = log["marks"].max() + 1, np.diff(log["times"])[np.diff(log["sequences"]) == 0]
    firsts = np.flatnonzero(np.diff(log["sequences"])) + 1
    sequences = [
        [times[marks == mark] - times[0] for mark in range(size)]
        for times, marks in zip(
            *(np.split(log[x], firsts) for x in ("times", "marks")), strict=True
        )
        if times[-1] > times[0]
    ]
    ends = np.array([max(x.max(initial=0) for x in sequence) for sequence in sequences])
    scores = []
    for decay in np.array(_DECAYS) / np.median(gaps[gaps > 0]):
        learner = HawkesADM4(decay)
        learner.fit(sequences, ends)
        scores.append(learner.adjacency.T)
    return np.array(scores), None


def run_ttpm(log: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """gCastle's TTPM with its defaults, and with one hop where the log has a topology."""
    import pandas as pd
    from castle.algorithms import TTPM

    columns = {"event": log["marks"], "timestamp": log["times"], "node": log["sequences"]}
    adjacency = log.get("adjacency", np.zeros((log["sequences"].max() + 1,) * 2))
    learner = TTPM(adjacency, max_hop=int("adjacency" in log))
    learner.learn(pd.DataFrame(columns))
    links = np.asarray(learner.causal_matrix) != 0
    return links[None], links


def run_niagara(log: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Niagara with its defaults. It reads intervals, so events without an end get a short one."""
    import pandas as pd

    ends = log["ends"] if "ends" in log else log["times"] + 1e-3
    columns = {"event": log["marks"], "start": log["times"], "end": ends}
    frame = pd.DataFrame(columns | {"sequence": log["sequences"]})
    links = run_niagara.fit(frame, feature_names=range(log["marks"].max() + 1)).adjacency != 0
    return links[None], links


PEERS = {"ADM4": run_adm4, "TTPM": run_ttpm, "Niagara": run_niagara}

if __name__ == "__main__":
    method, source, result, seconds = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds)))
    scores, links = PEERS[method](dict(np.load(source)))
    found = {} if links is None else {"links": links}
    np.savez(result, scores=scores, cpu=time.process_time(), **found)
