"""Every setting, its default and its validation. `docs/reference.md` lists the keys."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, Self

import ml_collections

from chd_jax.errors import InputError

MAX_HISTORY = 1000
MAX_TARGETS = 1000
MAX_MARKS = 5000
MAX_DENSE_MARKS = 1000  # For the models other than `links`, whose size grows with marks².

_MAX_EPOCHS = "Small data gets fewer steps: this many passes, but 200 at least. 0 is no limit."


def _define_key(
    default: Any, about: str, *, low: float = 1, high: float = math.inf, of: Any = ()
) -> Any:
    """A setting that must be one `of` some texts or, if it is a number, from `low` to `high`."""
    metadata = {"about": about, "low": low, "high": high, "of": of}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class _Section:
    """Checks each setting against its `_key`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata:
                continue
            value = getattr(self, field.name)
            kind: Any = type(field.default)
            low, high, choices = (field.metadata[name] for name in ("low", "high", "of"))
            accepted: Any = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
            if not isinstance(value, accepted):
                requested = f"of type {kind.__name__}"
            elif choices and value not in choices:
                requested = f"one of {', '.join(map(repr, choices))}"
            elif kind in (int, float) and not (low <= value <= high and value < math.inf):
                requested = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            else:
                object.__setattr__(self, field.name, kind(value))
                continue
            raise InputError(f"The setting {field.name} must be {requested}, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class DataSettings(_Section):
    """What is read."""

    max_marks: int = _define_key(
        0, "Past this many marks, the rare ones are pooled. 0 pools none.", low=0, high=MAX_MARKS
    )
    simulator: str = _define_key("", "The simulated log to train on when no data is given.")
    ties: str = _define_key(
        "simultaneous",
        "Whether the order of rows with the same time means anything.",
        of=("simultaneous", "ordered"),
    )
    split_seed: int = _define_key(
        0, "Seeds the splits, and all else that is drawn from the data.", low=0, high=2**31 - 1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_marks == 1:
            raise InputError("The setting max_marks must be 0, or at least 2.")

    @property
    def simultaneous(self) -> bool:
        return self.ties == "simultaneous"


@dataclasses.dataclass(frozen=True)
class WindowSettings(_Section):
    """Which windows are explained."""

    history: int = _define_key(25, "H, the most events in a history.", high=MAX_HISTORY)
    targets: int = _define_key(10, "n, the most targets.", high=MAX_TARGETS)
    full_only: bool = _define_key(
        False, "Whether training and `eval` skip sequences of under H + n."
    )


@dataclasses.dataclass(frozen=True)
class Criterion(_Section):
    """What counts as an explanation. `docs/meaning.md` gives the formulas."""

    name: str = _define_key("conditional", "The criterion.", of=("conditional", "paper"))
    keep: float = _define_key(
        0.9, "`conditional`: the share of the information that S keeps.", low=0.01, high=1
    )
    lose: float = _define_key(
        0.5, "`conditional`: the share that removing S loses.", low=0.01, high=1
    )
    min_information: float = _define_key(
        1.0, "`conditional`: under this many nats, nothing is explained.", low=1e-3
    )
    resolution: float = _define_key(
        0.5, "`conditional`: S may always lose this many nats, whatever `keep` is.", low=0
    )
    activity_ratio: float = _define_key(
        2.0, "`why`: the status is `activity` from this multiple of the usual background."
    )
    false_discovery_rate: float = _define_key(
        0.05, "`why`: the expected share of false links among the significant.", low=0, high=1
    )
    epsilon_d: float = _define_key(
        0.9, "`paper`: ε_d, the threshold of sufficiency.", low=0, high=1
    )
    epsilon_l: float = _define_key(0.5, "`paper`: ε_l, the threshold of necessity.", low=0, high=1)
    sufficient: bool = _define_key(True, "Whether S has to be sufficient.")
    necessary: bool = _define_key(True, "Whether S has to be necessary.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.epsilon_l < self.epsilon_d < 1:
            raise InputError(
                f"The thresholds need 0 < epsilon_l < epsilon_d < 1, but epsilon_l is "
                f"{self.epsilon_l} and epsilon_d is {self.epsilon_d}."
            )
        if self.resolution >= self.min_information:
            raise InputError("The setting resolution must be below min_information.")
        if not (self.sufficient or self.necessary):
            raise InputError("Both constraints are off. Switch on sufficient or necessary.")

    @property
    def relative(self) -> bool:
        """Whether the bounds are shares of the information L(∅) − L(all), not fixed margins."""
        return self.name == "conditional"


@dataclasses.dataclass(frozen=True)
class Schedule(_Section):
    """How long and how fast a stage trains."""

    steps: int = _define_key(3000, "Training steps.", low=0)
    max_epochs: int = _define_key(40, _MAX_EPOCHS, low=0)
    warmup_share: float = _define_key(
        0.05, "The share of the steps over which the rate rises.", low=0, high=0.9
    )
    batch_size: int = _define_key(32, "Crops or windows a step, over all devices.")
    learning_rate: float = _define_key(
        0.01, "AdamW's peak rate, from which it decays as a cosine.", low=0
    )
    weight_decay: float = _define_key(0.05, "AdamW's weight decay.", low=0)
    keep_best: bool = _define_key(True, "Whether to keep the best step on validation, or the last.")

    def count_steps(self, examples: int) -> int:
        """The steps to take on this many training examples."""
        limit = max(200, self.max_epochs * examples // self.batch_size)
        return min(self.steps, limit) if self.max_epochs else self.steps


@dataclasses.dataclass(frozen=True)
class ModelSettings(Schedule):
    """The point process model."""

    name: str = _define_key("links", "`links`, `traces`, `fullynn`, `hawkes` or `lognormal_mix`.")
    link_evidence: float = _define_key(
        5.0, "`links`: the nats that a link must gain, beyond the log of the possible links.", low=0
    )
    max_causes: int = _define_key(24, "`links`: the most links into one mark.", high=64)
    state_size: int = _define_key(32, "`fullynn`, `lognormal_mix`: the LSTM's units.")
    hazard_size: int = _define_key(32, "`fullynn`: the units of each monotone layer.")
    hazard_layers: int = _define_key(2, "`fullynn`: the monotone layers.")
    components: int = _define_key(16, "`lognormal_mix`: the mixture's components.")
    kernels: int = _define_key(4, "`hawkes`: the exponential kernels.")
    scales: int = _define_key(8, "`traces`: the time scales.", low=2)
    orders: int = _define_key(
        3, "`traces`: the traces on each scale. All but the first rise, then fade.", high=8
    )
    channels: int = _define_key(32, "`traces`: the sums of traces that the network reads.")
    hidden_size: int = _define_key(
        64, "`traces`: the network's hidden units, an even number.", low=2
    )
    echoes: int = _define_key(8, "`links`, `traces`: the most sharp delays after each mark.")
    reach: int = _define_key(
        64, "`links`, `traces`: how many events with sharp delays a state holds.", low=32, high=1024
    )
    steps: int = _define_key(8000, "Training steps.", low=0)
    max_epochs: int = _define_key(100, _MAX_EPOCHS, low=0)


@dataclasses.dataclass(frozen=True)
class DistillerSettings(Schedule):
    """The network that ranks history events, and its loss."""

    objective: str = _define_key(
        "auto",
        "Which network learns, and from what.",
        of=("auto", "repair", "paper", "imitation"),
    )
    rounds: int = _define_key(8, "`repair`: how often the network revises its subset.", high=100)
    lessons: int = _define_key(
        4, "`repair`: how often it trains for `steps`, on new answers of its own."
    )
    estimator: str = _define_key(
        "score_function",
        "How the paper's loss sends its gradient to the mask.",
        of=("score_function", "straight_through", "flips"),
    )
    samples: int = _define_key(8, "N, the masks drawn a window.")
    temperature: float = _define_key(1.0, "Of the straight-through relaxation.", low=1e-3)
    alpha: float = _define_key(1.0, "α, the weight of the size loss L_n. 0 switches it off.", low=0)
    beta: float = _define_key(
        2.0, "β, the weight of the constraints' loss L_e. 0 switches it off.", low=0
    )
    sufficiency_loss: bool = _define_key(True, "Whether L_e includes L_d.")
    necessity_loss: bool = _define_key(True, "Whether L_e includes L_l.")
    examples: int = _define_key(
        16000, "The windows that `repair` and `imitation` learn from; fewer past H = 40."
    )
    hints: bool = _define_key(
        True, "Whether the transformer also reads each event's leave-one-out effect."
    )
    width: int = _define_key(32, "The size of a token.")
    hidden_size: int = _define_key(64, "The units of a feed-forward block.")
    attention_size: int = _define_key(32, "The size of queries, keys and values, over all heads.")
    heads: int = _define_key(2, "Attention heads.")
    encoder_layers: int = _define_key(1, "Layers that read the targets.", low=0)
    decoder_layers: int = _define_key(2, "Layers that read the history.")
    learning_rate: float = _define_key(
        0.002, "AdamW's peak rate, from which it decays as a cosine.", low=0
    )

    @property
    def tunes_transformer(self) -> bool:
        """Whether a key is changed that only the paper's network or loss would read."""
        shared = {*vars(Schedule()), "objective", "rounds", "lessons"}
        shared |= {"examples", "width", "hidden_size"}
        return any(
            x != getattr(type(self), key) for key, x in vars(self).items() if key not in shared
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.estimator == "score_function" and self.samples < 2:
            raise InputError("The score_function estimator needs samples of at least 2.")
        if self.attention_size % self.heads:
            raise InputError("The setting attention_size must be a multiple of heads.")


@dataclasses.dataclass(frozen=True)
class Settings(_Section):
    """A whole config: checked, typed and hashable."""

    seed: int = _define_key(0, "Seeds training.", low=0, high=2**31 - 1)
    platform: str = _define_key("cpu", "Where to compute.", of=("cpu", "gpu"))
    data: DataSettings = dataclasses.field(default_factory=DataSettings)
    window: WindowSettings = dataclasses.field(default_factory=WindowSettings)
    criterion: Criterion = dataclasses.field(default_factory=Criterion)
    model: ModelSettings = dataclasses.field(default_factory=ModelSettings)
    distiller: DistillerSettings = dataclasses.field(default_factory=DistillerSettings)

    def with_overrides(self, changes: Any) -> Self:
        """With the values of a `ConfigDict`, or of a mapping whose keys are nested or dotted."""
        if not isinstance(changes, _Nested):
            raise InputError(f"A config is a ConfigDict or a mapping, not {changes!r}.")
        values = self.to_flat_dict()
        for key, value in _flatten_values(changes):
            if key not in values:
                guess = difflib.get_close_matches(key, values, n=1, cutoff=0)[0]
                raise InputError(f"Unknown config key {key!r}. Did you mean {guess!r}?")
            values[key] = value
        return _build_section(type(self), values)

    def to_flat_dict(self) -> dict[str, Any]:
        """Every value, by its dotted key."""
        return dict(_flatten_values(self))

    def get_overrides(self) -> dict[str, Any]:
        """The values that differ from their defaults, by their dotted keys."""
        defaults = Settings().to_flat_dict()
        return {key: value for key, value in self.to_flat_dict().items() if value != defaults[key]}

    def resolve_objective(self, recurrent: bool) -> str:
        """`distiller.objective`, with what `auto` means for a model that is `recurrent` or not."""
        if self.distiller.objective != "auto":
            return self.distiller.objective
        if recurrent and not self.distiller.tunes_transformer:
            return "repair"
        return "paper" if self.criterion.name == "paper" else "imitation"


_Nested = _Section | Mapping | ml_collections.ConfigDict


def _flatten_values(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in (vars(values) if isinstance(values, _Section) else values).items():
        if isinstance(value, _Nested):
            yield from _flatten_values(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _build_section(section: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    arguments = {
        field.name: values[prefix + field.name]
        if field.metadata
        else _build_section(field.type, values, f"{prefix}{field.name}.")
        for field in dataclasses.fields(section)
    }
    try:
        return section(**arguments)
    except InputError as error:
        raise InputError(str(error).replace("The setting ", f"The setting {prefix}")) from None


def iter_keys(section: Any = Settings, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Each dotted key, with its default and what it means."""
    for field in dataclasses.fields(section):
        if field.metadata:
            choices = ", ".join(f"`{choice}`" for choice in field.metadata["of"])
            about = field.metadata["about"] + (f" One of {choices}." if choices else "")
            yield prefix + field.name, field.default, about
        else:
            yield from iter_keys(field.type, f"{prefix}{field.name}.")


_BUDGETS: dict[str, Mapping[str, Any]] = {
    "default": {},
    "smoke": {"model.steps": 100, "distiller.steps": 40, "distiller.examples": 128},
    # What Tables 7 and 8 of the paper give for all three data sets.
    "paper": {
        "model": {
            "steps": 200_000,
            "max_epochs": 0,
            "warmup_share": 0.2,
            "learning_rate": 0.002,
            "weight_decay": 0.01,
        },
        "distiller": {
            "objective": "paper",
            "estimator": "straight_through",
            "samples": 16,
            "beta": 1.0,
            "hints": False,
            "steps": 100_000,
            "max_epochs": 0,
            "batch_size": 128,
            "learning_rate": 0.001,
            "weight_decay": 0.01,
            "heads": 4,
            "encoder_layers": 4,
            "decoder_layers": 4,
        },
    },
}


def get_config(budget: str = "default") -> ml_collections.ConfigDict:
    """Returns the default settings.

    Args:
      budget: `default`, `smoke` or `paper`.

    Returns:
      A locked `ConfigDict`, in which unknown keys cannot be set.
    """
    if budget not in _BUDGETS:
        raise InputError(f"Unknown budget {budget!r}. Choose one of {', '.join(_BUDGETS)}.")
    settings = Settings().with_overrides(_BUDGETS[budget])
    return ml_collections.ConfigDict(dataclasses.asdict(settings)).lock()
