"""The replay of a log without some events, as a pure function of arrays.

With λ the rate given the observed history and λ′ given the replayed one, an observed event is kept
with probability min(1, λ′/λ), and events are added at the rate max(0, λ′ − λ). This is the
counterfactual point process of Noorbakhsh and Gomez-Rodriguez (2022).

Added events are thinned from proposals, which the host draws from the background and the kernels.
All W worlds, one for each scenario and sample, therefore visit the same points in the same order.
The state holds only each world's difference from the log, and a step costs one mark's rate.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Array
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.links.basis import ORDERS, compute_traces, decay_traces
from chd_jax.models.links.gate import CHANNELS, compute_log_gate
from chd_jax.runtime.devices import fast_jit
from chd_jax.scoring.link_parts import ENDING, GATE, RATE


class ReplayParams(NamedTuple):
    """The model, with a row for each effect and a last row for the marks without links."""

    scales: Array  # [scales]
    # [rows, causes, j, 2 + channels, orders, scales]: `compute_readout` of a trace j orders higher.
    readouts: Array
    slots: Array  # [rows, causes], the index of each cause among the sources.
    exponents: Array  # [rows, channels]
    echo_densities: Array  # [rows, causes, echoes], which is 0 for the echoes of other causes.
    rate_factors: Array  # [rows, causes + 1, samples], on each kernel and then on the background.
    gate_factors: Array  # [rows, samples], on the log of the gate.


class Pairs(NamedTuple):
    """Single earlier events that act on a point. They replace the slots under a topology.

    Slots would be needed for each sequence, since all are then replayed together, in time order.
    """

    steps: Array  # [pairs], where each event was read.
    columns: Array  # [pairs], its cause.
    parts: Array  # [pairs, part size], as in `link_parts`.


class Reads(NamedTuple):
    """For each step, an observed event or a proposal, and the log's rate of its mark there.

    Fields that name a step hold −1 for none.
    """

    id: Array  # Seeds the point's random draws.
    row: Array
    ages: Array  # [causes], of the latest write to each cause's slot, or infinity.
    columns: Array  # [causes]. The first `cause_count` are those whose age is finite.
    cause_count: Array
    echoes: Array  # [echoes]. The first `echo_count` are those with a write in their range.
    echo_count: Array
    echo_steps: Array  # [echoes, 2], in that order: the latest write before each bound.
    cause_rates: Array  # [causes], before the gate.
    gate_inputs: Array  # [channels]
    baseline: Array
    ending: Array
    response: Array
    scenario: Array  # In which the event is prevented, or −1.
    is_observed: Array
    is_first: Array  # Whether the point begins a sequence.
    weight: Array  # 1 over a proposal's sampling rate. 0 for an event that has no history.
    column: Array  # The cause whose kernel made a proposal, or `causes` for the background.
    parent_step: Array  # Where the event that made a proposal was read.
    is_parent_observed: Array  # True for the background too.
    pairs: Pairs | None


class Writes(NamedTuple):
    """For each step, an event that enters the history before the step's read."""

    slot: Array
    age: Array  # Of the previous write to that slot, or infinity.
    read_step: Array
    ending: Array


class _State(NamedTuple):
    """Each world's difference from the log. The last row of each array is for padding."""

    traces: jax.Array  # [slots, orders, scales, W], as of each slot's latest write.
    ending: jax.Array  # [W]
    slot_counts: jax.Array  # [steps + 1, W], the events in the slot after each step's write.
    changes: jax.Array  # [steps + 1, W]
    added_counts: jax.Array  # [W]


@functools.partial(fast_jit, static_argnames=("scenario_count", "slot_count"), in_threads=True)
def replay_steps(
    params: ReplayParams,
    reads: Reads,
    writes: Writes,
    key: jax.Array,
    step_count: Array,
    max_added: Array,
    scenario_count: int,
    slot_count: int,
) -> tuple[jax.Array, jax.Array]:
    """Replays sequences that lie end to end, for all scenarios and samples at once.

    Args:
      params: the model, and a draw of its factors for each sample.
      reads: `[steps, ...]`.
      writes: `[steps]`.
      key: for the thinning. Scenarios share all draws. Samples share those of proposals, so that
        few proposals are accepted in any world, and need children.
      step_count: how many steps are not padding.
      max_added: a world that has added more events than this adds no further ones.
      scenario_count: the number of values of `reads.scenario`.
      slot_count: the number of sources, plus 1.

    Returns:
      `[steps, scenarios, samples]`: the events at each point, less those in the log.
      `[scenarios, samples]`: whether the world exceeded `max_added`.
    """
    params, reads, writes = jax.tree.map(jnp.asarray, (params, reads, writes))
    shape, length = (scenario_count, params.gate_factors.shape[1]), len(reads.row)
    world_count = shape[0] * shape[1]
    uniforms = jax.vmap(lambda x: jax.random.uniform(jax.random.fold_in(key, x), shape[1:]))(
        reads.id
    )
    new_traces = compute_traces(jnp.zeros(()), params.scales)

    def write_event(state: _State, write: Writes, step: jax.Array) -> _State:
        change = state.changes[write.read_step]
        traces = decay_traces(state.traces[write.slot], write.age[None], params.scales[:, None])
        traces += new_traces[..., None] * change
        all_traces = state.traces.at[write.slot].set(traces)
        return state._replace(
            traces=all_traces,
            ending=state.ending + write.ending * change,
            slot_counts=state.slot_counts.at[step].set(all_traces[write.slot, 0, -1]),
        )

    def read_point(state: _State, read: Reads, step: jax.Array) -> _State:
        ending = jnp.where(read.is_first, 0, state.ending)
        rate_changes, gate_changes = _compute_drive_changes(params, state, read)
        if read.pairs is not None:
            changes = state.changes[read.pairs.steps]
            is_own = read.pairs.columns == jnp.arange(len(rate_changes))[:, None]
            rate_changes = (is_own * read.pairs.parts[:, RATE]) @ changes
            gate_changes, ending = (
                read.pairs.parts[:, GATE].T @ changes,
                read.pairs.parts[:, ENDING] @ changes,
            )
        factors, exponents = params.rate_factors[read.row], params.exponents[read.row]

        def compute_rate(
            cause_rates: jax.Array, gate_inputs: jax.Array, ending: jax.Array
        ) -> tuple[jax.Array, jax.Array]:
            kernels = (factors[:-1, None] * jnp.maximum(cause_rates, 0)).sum(axis=0)
            rate = factors[-1] * read.baseline * jnp.exp(ending) + kernels + MIN_INTENSITY
            gate = jnp.exp(params.gate_factors[read.row] * compute_log_gate(gate_inputs, exponents))
            return rate * gate, gate

        rates, inputs = read.cause_rates[:, None, None], read.gate_inputs
        new_ending = jnp.minimum(read.ending + ending, 0).reshape(shape)
        rate = compute_rate(rates, inputs, read.ending)[0]
        new_rate, gate = compute_rate(
            rates + rate_changes.reshape(-1, *shape),
            inputs + gate_changes.T.reshape(*shape, -1),
            new_ending,
        )

        # A proposal stands for its source's share of λ′, of which 1 − λ/λ′ is new.
        parents = read.is_parent_observed + state.changes[read.parent_step].reshape(shape)
        sources = jnp.where(read.column == len(factors) - 1, jnp.exp(new_ending), parents)
        expected = read.weight * sources * factors[read.column] * gate
        new_share = jnp.maximum(1 - rate / new_rate, 0)
        # Pairs are observed events, so λ′ lacks the added ones, all of whose children are new.
        expected *= (
            new_share if read.pairs is None else jnp.where(read.is_parent_observed, new_share, 1)
        )
        expected = jnp.where(state.added_counts.reshape(shape) > max_added, 0, expected)
        is_removed = (read.weight > 0) & (uniforms[step] * rate > new_rate)
        change = jnp.where(
            read.is_observed, -1.0 * is_removed, jnp.floor(expected + uniforms[step, 0])
        )
        is_prevented = read.scenario == jnp.arange(scenario_count)[:, None]
        change = jnp.where(is_prevented, -1.0 * read.is_observed, change).ravel()
        changes = state.changes.at[step].set(change)
        added_counts = state.added_counts + jnp.maximum(changes[step], 0)
        return state._replace(ending=ending, changes=changes, added_counts=added_counts)

    def run_step(step: jax.Array, state: _State) -> _State:
        write, read = jax.tree.map(lambda x: x[step], (writes, reads))
        return read_point(write_event(state, write, step), read, step)

    by_world, by_step = jnp.zeros(world_count), jnp.zeros((length + 1, world_count))
    traces = jnp.zeros((slot_count, *new_traces.shape, world_count))
    state = _State(traces, by_world, by_step, by_step, by_world)
    state = jax.lax.fori_loop(0, step_count, run_step, state)
    return state.changes[:-1].reshape(-1, *shape), state.added_counts.reshape(shape) > max_added


def _compute_drive_changes(
    params: ReplayParams, state: _State, read: Reads
) -> tuple[jax.Array, jax.Array]:
    """Returns the change of each cause's rate `[causes, W]` and gate input `[channels, W]`."""
    cause_count, world_count = len(read.ages), len(state.ending)

    def add_cause(
        position: jax.Array, changes: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        # The decay, which raises a trace by j orders, is applied to the readout that worlds share.
        column = read.columns[position]
        decays = compute_traces(read.ages[column], params.scales)
        readout = params.readouts[read.row, column]
        readout = functools.reduce(jnp.add, (readout[j] * decays[j] for j in range(ORDERS)))
        traces = state.traces[params.slots[read.row, column]]
        drive = readout.reshape(len(readout), -1) @ traces.reshape(-1, world_count)
        rates = drive[0] + drive[1] * read.response
        return changes[0].at[column].set(rates), changes[1] + drive[2:]

    def add_echo(position: jax.Array, rates: jax.Array) -> jax.Array:
        younger, older = (state.slot_counts[read.echo_steps[position, i]] for i in range(2))
        densities = params.echo_densities[read.row, :, read.echoes[position]]
        return rates + densities[:, None] * (younger - older)

    changes = jnp.zeros((cause_count, world_count)), jnp.zeros((CHANNELS, world_count))
    rates, gate_inputs = jax.lax.fori_loop(0, read.cause_count, add_cause, changes)
    return jax.lax.fori_loop(0, read.echo_count, add_echo, rates), gate_inputs
