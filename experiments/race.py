"""What both sides of a race between models share: the data, the clock and the finish line."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from chd_jax.config import Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.splits import split_events
from chd_jax.data.stream import Stream

Json = dict[str, Any]


class Data(NamedTuple):
    """What both sides read."""

    encoding: Encoding
    train: Stream
    validation: Stream
    test: Stream


class Point(NamedTuple):
    """One validation. `test_nll` is that of the best model on validation so far."""

    seconds: float
    validation_nll: float
    test_nll: float


class Recorder:
    """A curve of NLLs in the data's unit, against a clock that stops while they are computed."""

    def __init__(self, scale: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self.curve: list[Point] = []
        self._shift, self._clock, self._start = math.log(scale), clock, clock()

    def record(self, validation_nll: Callable[[], float], test_nll: Callable[[], float]) -> float:
        """Adds a point, and returns the validation NLL in the model's unit."""
        seconds = self._clock() - self._start
        nll = validation_nll()
        if not math.isfinite(nll):
            raise FloatingPointError("Training diverged. Lower the learning rate.")
        is_best = all(nll + self._shift <= point.validation_nll for point in self.curve)
        test = test_nll() + self._shift if is_best else self.curve[-1].test_nll
        self.curve.append(Point(seconds, nll + self._shift, test))
        self._start = self._clock() - seconds
        return nll

    def result(self) -> Json:
        best = min(self.curve, key=lambda point: point.validation_nll)
        return {
            "validation_nll": round(best.validation_nll, 4),
            "test_nll": round(best.test_nll, 4),
            "seconds_to_best": round(best.seconds, 4),
            "seconds": round(self.curve[-1].seconds, 4),
            "curve": {
                field: [round(getattr(point, field), 4) for point in self.curve]
                for field in Point._fields
            },
        }


def prepare_data(events: Events, settings: Settings) -> Data:
    """Splits and encodes as `chd.fit` does."""
    splits = split_events(events, settings.data)
    encoding = Encoding.from_events(events, splits.train, settings.data)
    return Data(encoding, *map(encoding.encode_events, splits))


def find_time_to_reach(result: Json, nll: float) -> float | None:
    """When the model that validation had chosen first had a test NLL this low, if ever."""
    points = zip(result["curve"]["seconds"], result["curve"]["test_nll"], strict=True)
    return next((seconds for seconds, test_nll in points if test_nll <= nll), None)


def compare_times(results: Mapping[str, Json], ours: str, theirs: str, margin: float) -> Json:
    """How soon each side came within `margin` of the peer's final test NLL."""
    target = round(results[theirs]["test_nll"] + margin, 4)
    our_seconds, their_seconds = (find_time_to_reach(results[x], target) for x in (ours, theirs))
    return {
        "ours": ours,
        "theirs": theirs,
        "margin": margin,
        "target_nll": target,
        "our_seconds": our_seconds,
        "their_seconds": their_seconds,
        "time_ratio": None if our_seconds is None else round(our_seconds / their_seconds, 3),
        "peer_converged": results[theirs]["converged"],
    }
