"""A point process whose state is a sum over events: deleting one means that it never happened."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from chd_jax.data.stream import Stream
from chd_jax.data.timeline import Timeline
from chd_jax.models.echoes import Echoes, find_echoes
from chd_jax.models.protocol import Params, has_base_formula
from chd_jax.models.quadrature import integrate_rates

_FASTEST_QUANTILE = 0.01  # Of the gaps.
_LONGEST_DELAY = 300.0  # In mean gaps.
_MANY_MARKS = 128
_HOURS, _DAYS = 24, 7
_MAX_GATE = 10.0

# Positive parameters are logarithms divided by a pace, so that one learning rate suits them all.
# That of α and β is the fastest and W's the slowest, so that the gate gets what is left over.
_PACE = 4.0
_BRANCHING_PACE = 10.0
_INPUT_PACE = 0.5
_FIRST_BRANCHING = 0.3

# In nats over the whole log, so that they weigh less as the evidence grows.
_LINK_COST = 3.0
_INPUT_COST = 3.0
_BASE_COST = 1.0
_RELIANCE_COST = 2.0
_ABSENCE_COST = 0.5
_ABSENT_RATE = 0.05  # Of its mean rate: what a mark that opens no sequence has without a state.


class TraceState(NamedTuple):
    """All that is known of a sequence at a reference time."""

    older: jax.Array  # `[kinds, traces]`, left by the events that are not listed.
    marks: jax.Array  # `[listed]`: their kinds, the oldest first.
    ages: jax.Array  # How long before the reference time each came.
    weights: jax.Array  # 0 for a deleted event or an empty slot.
    clock: jax.Array  # The fraction of the week that has passed.


@dataclasses.dataclass(frozen=True)
class Traces:
    """A Hawkes term, times a small network, plus echoes at sharp delays.

    An event i of mark mᵢ, weight wᵢ and age aᵢ leaves a trace for each order n and time scale τ.
    With b = (n, τ), and a bump of unit area for each echo j,

        trace[m, b] = Σᵢ [mᵢ = m] · wᵢ · (aᵢ/τ)ⁿ exp(−aᵢ/τ) / n!
        z           = Σ trace[m, b] · W[m, b]
        λₖ          = (μₖ + Σ α[m, b, k] · trace[m, b] / τ) · exp(gateₖ(z, calendar))
                      + Σᵢ Σⱼ wᵢ · β[mᵢ, j, k] · bump[mᵢ, j](aᵢ)

    With attributes, m runs over kinds of events, while k stays a mark. An event that
    is given by its mark alone counts as that mark's usual kind.

    The gate is bounded, and is 0 for the empty history but for the calendar. Only listed events
    have echoes. `params["fixed"]` comes from the data, and only `params["learned"]` is trained.

    Attributes:
      scales: how many time scales there are. With very many marks there are fewer.
      orders: the traces on each scale. Those after the first rise before they fade.
      channels: the size of z.
      hidden_size: the size of the gate's hidden layer, which is even.
      echoes: the most sharp delays after each mark.
      reach: how many of the latest events are listed.
    """

    scales: int = 8
    orders: int = 3
    channels: int = 32
    hidden_size: int = 64
    echoes: int = 8
    reach: int = 64
    name: ClassVar[str] = "traces"

    def init(self, key: jax.Array, num_marks: int, num_splits: int = 0) -> Params:
        """Parameters for equally common marks and a mean gap of 1, without echoes."""
        del key
        scales = np.geomspace(0.01, _LONGEST_DELAY / self.orders, self._count_scales(num_marks))
        num_kinds, shares = num_marks + num_splits, np.full(num_marks, 1 / num_marks)
        slots, ones = (
            np.ones((num_kinds, self.echoes)),
            np.ones((num_kinds, self.orders * len(scales))),
        )
        return self._init_params(
            scales=scales,
            week=0.0,
            shares=shares,
            kind_shares=np.full(num_kinds, 1 / num_kinds),
            rates=shares,
            absences=np.zeros(num_marks),
            sizes=ones,
            spreads=ones,
            **Echoes(slots, slots, np.zeros((*slots.shape, num_marks)))._asdict(),
        )

    def init_from_data(self, key: jax.Array, num_marks: int, events: Stream) -> Params:
        """Takes the time scales, the marks' rates and the echoes from the training events."""
        del key
        train = Timeline.from_stream(events)
        scales = _time_scales(train, self._count_scales(num_marks), self.orders)
        # Half an event more for each mark, so that one that training lacks is not impossible.
        counts = np.bincount(train.marks, minlength=num_marks) + 0.5
        scored = np.bincount(train.marks[events.waits > 0], minlength=num_marks) + 0.5
        kinds = np.bincount(train.kinds, minlength=num_marks) + 0.5
        shares = kinds / kinds.sum()
        sizes, audiences = np.tile(_measure_local_counts(train, len(kinds), scales), self.orders)
        return self._init_params(
            scales=scales,
            week=train.week,
            shares=counts / counts.sum(),
            kind_shares=shares,
            rates=scored / train.compute_gaps().sum(),
            absences=_count_missing_starts(events, num_marks),
            sizes=sizes,  # A trace's usual size while it lasts, which is the unit of its W.
            spreads=np.sqrt(shares[:, None] * audiences * sizes),  # Roughly its root mean square.
            **find_echoes(train, len(kinds), num_marks, self.echoes, self.reach)._asdict(),
        )

    def start(self, params: Params) -> TraceState:
        """The empty history, at the beginning of a week."""
        older, none = jnp.zeros(params["fixed"]["sizes"].shape), jnp.zeros(self.reach)
        return TraceState(older, none.astype(int), none, none, jnp.zeros(()))

    def update(
        self, params: Params, state: TraceState, mark: jax.Array, gap: jax.Array
    ) -> TraceState:
        """The state at one more event."""
        return self.extend_state(
            params, state, gap, jnp.reshape(mark, 1), jnp.zeros(1), jnp.ones(1)
        )

    def extend_state(
        self, params: Params, state: TraceState, elapsed: ArrayLike, *added: jax.Array
    ) -> TraceState:
        """The state after `elapsed`, with the `added` marks, ages and weights appended."""
        events = list(map(jnp.append, (state.marks, state.ages + elapsed, state.weights), added))
        dropped = len(added[0])
        older = self.decay_traces(params, state.older, elapsed)
        older += self.compute_traces(params, *(x[:dropped] for x in events))
        marks, ages, weights = (x[dropped:] for x in events)
        return TraceState(
            older, marks, ages, weights, self.advance_clock(params, state.clock, elapsed)
        )

    def advance_clock(self, params: Params, clock: ArrayLike, elapsed: ArrayLike) -> jax.Array:
        """The fraction of the week, `elapsed` later."""
        week = params["fixed"]["week"]  # 0 without a calendar.
        weeks = jnp.asarray(clock) + elapsed / jnp.where(week > 0, week, jnp.inf)
        return weeks - jnp.floor(weeks)

    def decay_traces(self, params: Params, traces: jax.Array, elapsed: ArrayLike) -> jax.Array:
        """What is left of `traces` after `elapsed`. Each order feeds the higher ones."""
        chains = jnp.split(traces, self.orders, axis=-1)
        kernels = self._evaluate_kernels(elapsed / params["fixed"]["scales"])
        faded = [sum(chains[n - j] * kernels[j] for j in range(n + 1)) for n in range(self.orders)]
        return jnp.concatenate(faded, axis=-1)

    def compute_basis(self, params: Params, ages: jax.Array) -> jax.Array:
        """`[traces, events]`: what an event of each age has left."""
        # With the events on the last axis and nothing to concatenate, this fills the CPU's vectors.
        scales = params["fixed"]["scales"]
        orders = np.repeat(np.arange(self.orders), len(scales))[:, None]
        kernels = self._evaluate_kernels(ages / jnp.tile(scales, self.orders)[:, None])
        return jnp.asarray(sum(jnp.where(orders == n, x, 0.0) for n, x in enumerate(kernels)))

    def compute_traces(
        self, params: Params, marks: jax.Array, ages: jax.Array, weights: jax.Array
    ) -> jax.Array:
        """The `[kinds, traces]` that some events have left. It is fastest for multiples of 16."""
        return jnp.einsum(
            "mt,bt->mb", _encode_one_hot(params, marks, weights), self.compute_basis(params, ages)
        )

    def sum_all_traces(self, params: Params, state: TraceState) -> jax.Array:
        """The traces of the older and the listed events together, at the reference time."""
        return state.older + self.compute_traces(params, state.marks, state.ages, state.weights)

    def compute_readout(self, params: Params) -> jax.Array:
        """`[kinds, traces, marks + channels]`: what a unit of each trace adds to the drive."""
        rates = (
            compute_branching(params) / jnp.tile(params["fixed"]["scales"], self.orders)[:, None]
        )
        return jnp.concatenate([rates, _get_input_weights(params)], axis=-1)

    def compute_drive(self, params: Params, traces: jax.Array, elapsed: jax.Array) -> jax.Array:
        """The Hawkes term and then z, at each of the times `elapsed`. It is linear in `traces`."""
        scales = params["fixed"]["scales"]
        chains = traces.reshape(-1, self.orders, len(scales))
        readout = self.compute_readout(params).reshape(*chains.shape, -1)
        # Fading moves a trace j orders up. With the marks summed first, each time costs little.
        padded = jnp.pad(readout, [(0, 0), (0, self.orders - 1), (0, 0), (0, 0)])
        moved = jnp.stack([padded[:, j : j + self.orders] for j in range(self.orders)])
        kernels = jnp.stack(self._evaluate_kernels(elapsed[:, None] / scales), axis=-1)
        return jnp.einsum("qsj,sjc->qc", kernels, jnp.einsum("mns,jmnsc->sjc", chains, moved))

    def compute_calendar_drive(self, params: Params, clock: ArrayLike) -> jax.Array:
        """What the hour and the weekday add to z."""
        dated = params["fixed"]["week"] > 0
        return dated * _encode_calendar(clock) @ params["learned"]["calendar"]

    def compute_intensity(
        self, params: Params, drive: jax.Array, clock: ArrayLike | None
    ) -> jax.Array:
        """λ of each mark, without the echoes. With no `clock`, `drive` holds the calendar's too."""
        excitation, z = drive[: -self.channels], drive[-self.channels :]
        base = params["fixed"]["rates"] * jnp.exp(_PACE * params["learned"]["base"])
        # A drive from which events were subtracted may be a rounding error below 0.
        return (base + jnp.maximum(excitation, 0)) * jnp.exp(self._compute_gate(params, z, clock))

    def compute_echo_rate(
        self, params: Params, marks: jax.Array, ages: jax.Array, weights: jax.Array
    ) -> jax.Array:
        """The echoes' part of each mark's λ, when the events have these ages."""
        centres, widths = _get_bumps(params, marks)
        return _sum_delay_kernels(
            params, marks, weights, _evaluate_bump((ages[:, None] - centres) / widths) / widths
        )

    def integrate_echo_rate(
        self,
        params: Params,
        marks: jax.Array,
        ages: jax.Array,
        weights: jax.Array,
        elapsed: ArrayLike,
    ) -> jax.Array:
        """The integral of `compute_echo_rate` over the next `elapsed`."""
        return _sum_delay_kernels(
            params, marks, weights, integrate_echo_bumps(params, marks, ages, elapsed)
        )

    def compute_smooth_rates(
        self, params: Params, state: TraceState, elapsed: jax.Array
    ) -> jax.Array:
        """`[times, marks]`: λ without the echoes, at each of the times `elapsed`."""
        drives = self.compute_drive(params, self.sum_all_traces(params, state), elapsed)
        clocks = self.advance_clock(params, state.clock, elapsed)
        return jax.vmap(self.compute_intensity, (None, 0, 0))(params, drives, clocks)

    def intensity(self, params: Params, state: TraceState, elapsed: ArrayLike) -> jax.Array:
        """λ of each mark, `elapsed` after the reference time."""
        smooth = self.compute_smooth_rates(params, state, jnp.reshape(elapsed, 1))[0]
        return smooth + self.compute_echo_rate(
            params, state.marks, state.ages + elapsed, state.weights
        )

    def cumulative_hazard(self, params: Params, state: TraceState, elapsed: jax.Array) -> jax.Array:
        """Λ of each mark. An echo is too sharp for any quadrature, but has a closed form."""
        smooth = integrate_rates(
            lambda times: self.compute_smooth_rates(params, state, times), elapsed
        )
        return smooth + self.integrate_echo_rate(
            params, state.marks, state.ages, state.weights, elapsed
        )

    def compute_penalty(self, params: Params, num_events: int) -> jax.Array:
        """What training adds to the mean NLL, so that whatever lacks evidence fades to nothing."""
        fixed, learned = params["fixed"], params["learned"]
        counts, causes = num_events * fixed["shares"], num_events * fixed["kind_shares"]
        # The root of a link's number of events: it clears weak links, and spares strong ones.
        links = sum(
            (jnp.sqrt(1 + causes[:, None] * masses.sum(axis=1)) - 1).sum()
            for masses in (compute_branching(params), compute_echo_branching(params))
        )
        # Group lassos on what the gate reads and on what it changes, in units of their noise.
        squares = jnp.square(_get_input_weights(params) * fixed["spreads"][..., None]).sum(
            axis=(1, 2)
        )
        squares = jnp.append(squares, jnp.square(learned["calendar"]).sum() / _HOURS)
        inputs = jnp.sqrt(num_events * squares + 1e-6).sum()
        squares = jnp.square(_get_output_weights(params)).sum(axis=0)
        outputs = jnp.sqrt(counts * (squares + 1e-8)).sum()
        ridge = squares.sum() + jnp.square(learned["hidden"]).sum()
        # As if each mark had been seen once after an empty history, at its mean rate.
        base = (jnp.expm1(_PACE * learned["base"]) - _PACE * learned["base"]).sum()
        # First events are not scored, yet they are the only sight of an empty history. Without
        # this, what follows only long silences, such as a patient's return, would need no cause.
        clocks = (
            np.arange(_HOURS) % _DAYS + np.arange(_HOURS) / _HOURS
        ) / _DAYS  # Every hour and day.
        gates = jax.vmap(self._compute_gate, (None, None, 0))(
            params, jnp.zeros(self.channels), clocks
        )
        ratios = jnp.exp(_PACE * learned["base"] + gates).mean(axis=0) / _ABSENT_RATE
        base += _ABSENCE_COST * fixed["absences"] @ (ratios - 1 - jnp.log(ratios))
        total = _LINK_COST * links + _INPUT_COST * inputs + outputs + ridge + _BASE_COST * base
        return total / num_events

    def compute_reliance(
        self, params: Params, traces: jax.Array, clock: ArrayLike, kept: jax.Array, num_events: int
    ) -> jax.Array:
        """For each mark, a penalty on how far its gate moves if only the `kept` marks had come.

        Training adds that of each event's own mark, with marks kept at random. Otherwise a mark
        that is in every history serves as the gate's bias, and then passes for a cause.
        """
        both = jnp.stack([traces, traces * kept[:, None]])
        z = jnp.tensordot(both, _get_input_weights(params))
        whole, thinned = jax.vmap(self._compute_gate, (None, 0, None))(params, z, clock)
        costs = _RELIANCE_COST / jnp.sqrt(num_events * params["fixed"]["shares"])
        return costs * jnp.sqrt(jnp.square(whole - thinned) + 1e-4)

    def _compute_gate(self, params: Params, z: jax.Array, clock: ArrayLike | None) -> jax.Array:
        learned = params["learned"]
        z = z if clock is None else z + self.compute_calendar_drive(params, clock)
        # Unlike `sign` and `abs`, this has a gradient at 0, where z starts.
        signs = jnp.where(z < 0, -1.0, 1.0)
        hidden = (signs * jnp.log(1 + signs * z)) @ learned["hidden"] + learned["bias"]
        gate = (jax.nn.relu(hidden) - jax.nn.relu(learned["bias"])) @ _get_output_weights(params)
        return gate * jax.lax.rsqrt(1 + jnp.square(gate / _MAX_GATE))

    def _evaluate_kernels(self, x: jax.Array) -> list[jax.Array]:
        """xⁿ e⁻ˣ / n! for each order n."""
        x = jnp.minimum(x, 100.0)  # e⁻ˣ is 0 by then, and xⁿ must not overflow.
        return [jnp.exp(-x) * x**n / math.factorial(n) for n in range(self.orders)]

    def _count_scales(self, num_marks: int) -> int:
        return self.scales if num_marks <= _MANY_MARKS else -(-self.scales * 5 // 8)

    def _init_params(self, **fixed: ArrayLike) -> Params:
        """A Hawkes process under a gate of 0. Every seed starts here, so that they end alike."""
        (kinds, traces), marks = np.shape(fixed["sizes"]), np.size(fixed["rates"])
        rng, pairs = np.random.default_rng(0), self.hidden_size // 2
        hidden = rng.normal(size=(self.channels, pairs)) / np.sqrt(self.channels)
        outputs = rng.normal(size=(pairs, marks)) / np.sqrt(self.hidden_size)
        learned = {
            "base": np.full(marks, np.log(1 - _FIRST_BRANCHING) / _PACE),
            "branching": np.zeros((kinds, traces, marks)),
            "echoes": np.zeros((kinds, self.echoes, marks)),
            "inputs": np.zeros((kinds, traces, self.channels)),
            "calendar": np.zeros((_HOURS + _DAYS, self.channels)),
            "input_gains": np.zeros(kinds),
            # Mirrored pairs of units make the hidden layer linear at first.
            "hidden": np.concatenate([hidden, -hidden], axis=1),
            "bias": np.full(2 * pairs, 0.01),
            "outputs": np.concatenate([outputs, -outputs]),
            "output_gains": np.zeros(marks),
        }
        params = {"fixed": fixed, "learned": learned}
        return jax.tree.map(lambda x: np.asarray(x, np.float32), params)


def is_traces(model: Any) -> TypeGuard[Traces]:
    """Whether the paths that rely on a linear state apply. A subclass may have changed that."""
    return has_base_formula(model, Traces)


def compute_branching(params: Params) -> jax.Array:
    """α `[cause, trace, effect]`: how many events follow a cause, before the gate."""
    logs, rates = params["learned"]["branching"], params["fixed"]["rates"]
    first = _FIRST_BRANCHING / logs.shape[1] * rates / rates.sum()
    return first * jnp.exp(_BRANCHING_PACE * logs)


def compute_echo_branching(params: Params) -> jax.Array:
    """β `[cause, echo, effect]`: how many events follow a cause at each sharp delay."""
    return params["fixed"]["masses"] * jnp.exp(_BRANCHING_PACE * params["learned"]["echoes"])


def integrate_echo_bumps(
    params: Params, marks: jax.Array, ages: jax.Array, elapsed: ArrayLike
) -> jax.Array:
    """`[listed, echo]`: the share of each bump that lies within the next `elapsed`."""
    centres, widths = _get_bumps(params, marks)
    offsets = ages[:, None] - centres
    return _integrate_bump((offsets + elapsed) / widths) - _integrate_bump(offsets / widths)


def _get_input_weights(params: Params) -> jax.Array:
    """W `[cause, trace, channel]`. Adam keeps many weights jittering, but one gain can vanish."""
    gains = _INPUT_PACE * jnp.exp(_PACE * params["learned"]["input_gains"])
    return params["learned"]["inputs"] * (gains[:, None] / params["fixed"]["sizes"])[..., None]


def _get_output_weights(params: Params) -> jax.Array:
    """The gate's last layer, `[hidden, effect]`, likewise with a gain for each mark."""
    return params["learned"]["outputs"] * jnp.exp(_PACE * params["learned"]["output_gains"])


def _encode_calendar(clock: ArrayLike) -> jax.Array:
    """Indicators of both. A time between two full hours is shared between them."""
    day = jnp.floor(clock * _DAYS)
    distances = jnp.abs((clock * _DAYS - day) * _HOURS - jnp.arange(_HOURS))
    hours = jax.nn.relu(1 - jnp.minimum(distances, _HOURS - distances))
    return jnp.concatenate([hours, day % _DAYS == jnp.arange(_DAYS)])


def _encode_one_hot(params: Params, marks: jax.Array, weights: jax.Array) -> jax.Array:
    """`[kinds, listed]`. A product with it sums over each kind's events faster than a scatter."""
    return jnp.where(jnp.arange(len(params["fixed"]["sizes"]))[:, None] == marks, weights, 0.0)


def _get_bumps(params: Params, marks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The centres and widths of each event's echoes."""
    fixed = params["fixed"]
    return jnp.asarray(fixed["centres"])[marks], jnp.asarray(fixed["widths"])[marks]


def _sum_delay_kernels(
    params: Params, marks: jax.Array, weights: jax.Array, bumps: jax.Array
) -> jax.Array:
    """Sums a value for each event and echo into one for each effect."""
    return jnp.tensordot(
        _encode_one_hot(params, marks, weights) @ bumps, compute_echo_branching(params)
    )


def _evaluate_bump(x: jax.Array) -> jax.Array:
    """The triweight density: nearly a Gaussian, but 0 outside ±1."""
    return 35 / 32 * (1 - jnp.clip(x, -1, 1) ** 2) ** 3


def _integrate_bump(x: jax.Array) -> jax.Array:
    """The integral of `_bump` from 0 to x."""
    x = jnp.clip(x, -1, 1)
    return x * (35 + x**2 * (-35 + x**2 * (21 - 5 * x**2))) / 32


def _time_scales(log: Timeline, count: int, orders: int) -> np.ndarray:
    """From the shortest gaps up to the longest delay that a sequence could show."""
    gaps = log.compute_gaps()
    fastest = max(np.quantile(gaps[gaps > 0], _FASTEST_QUANTILE), log.tick)
    begins, ends = log.get_sequence_bounds(log.offsets[log.offsets < len(gaps)])
    longest = (log.times[ends - 1] - log.times[begins]).max()
    slowest = min(_LONGEST_DELAY * gaps.mean(), longest) / orders  # The last order's mean delay.
    return np.geomspace(fastest, max(slowest, 10 * fastest), count)


def _count_missing_starts(events: Stream, num_marks: int) -> np.ndarray:
    """How many fewer sequences each mark opens than its share suggests, beyond chance."""
    seen = np.bincount(events.marks[events.waits == 0], minlength=num_marks)
    expected = seen.sum() * np.bincount(events.marks, minlength=num_marks) / len(events.marks)
    return np.maximum(expected - 2 * np.sqrt(expected) - 2 * seen, 0)


def _measure_local_counts(log: Timeline, num_kinds: int, scales: np.ndarray) -> np.ndarray:
    """`[2, kinds, scales]`: within a scale from an event, how many are of its kind, and of any."""
    moments = np.cumsum(log.compute_gaps())
    crowding = np.ones((2, num_kinds, len(scales)))
    for kind in np.unique(log.kinds):
        own, events = np.flatnonzero(log.kinds == kind), log.sample(kind, 512)[:, None]
        ends = np.searchsorted(moments, moments[events] + scales, side="right")
        ends = np.minimum(ends, log.get_sequence_bounds(events)[1])
        repeats = np.searchsorted(own, ends) - np.searchsorted(own, events)
        # Geometric means, so that a few huge bursts do not decide.
        crowding[:, kind] = np.exp(np.log([repeats, ends - events]).mean(axis=1))
    return crowding
