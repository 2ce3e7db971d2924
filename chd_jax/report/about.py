"""What a reader must know about a set of explanations before trusting it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

SIMULATED = "These events are simulated, not real data."


@dataclasses.dataclass(frozen=True)
class About:
    """The context of an explanation frame.

    Attributes:
      title: what was explained, such as the data's file name.
      method: the search that found the distilled events.
      criterion: "conditional" or "paper".
      dated: whether the times were dates, so that lags are seconds.
      simulated: whether the events came from a simulator.
      notes: warnings to show up front.
      fit: the model's evidence of fit on its run's test split; docs/output.md lists its keys.
      log_fit: the same, measured on the log that was explained.
      coverage: a sentence on which part of the log was explained.
      question: "nll" for how well the targets are predicted, or "rate" for why one happened.
      attributes: the columns that the model reads, which sentences name.
      mark_column: the input's column of marks, which gives a name to marks that are numbers.
      log_size: the number of events in the log.
      link_gain: what earlier events add to the likelihood of held-out ones: the number of `events`,
        the `gain` in nats for each, and its 95% interval `low` to `high`.
    """

    title: str
    method: str
    criterion: str
    dated: bool
    simulated: bool
    notes: tuple[str, ...] = ()
    fit: Mapping[str, Any] | None = None
    log_fit: Mapping[str, Any] | None = None
    coverage: str | None = None
    question: str = "nll"
    attributes: tuple[str, ...] = ()
    mark_column: str = ""
    log_size: int | None = None
    link_gain: Mapping[str, float] | None = None

    @property
    def caveats(self) -> tuple[str, ...]:
        """Everything to say up front."""
        return (SIMULATED, *self.notes) if self.simulated else self.notes
