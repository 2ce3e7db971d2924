"""The `links` model against brute force, and its host and device paths against each other."""

import dataclasses
import functools
import itertools
import math

import jax
import numpy as np
import pytest
from additive_runs import fit_without_gate

import chd_jax as chd
from chd_jax.attribution.link_sampler import LinkSampler
from chd_jax.config import Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.scenarios import SCENARIOS
from chd_jax.data.targets import create_event_targets
from chd_jax.data.windows import WindowSource
from chd_jax.models.links import dataset
from chd_jax.models.links import model as links
from chd_jax.models.links.activity import infer_activity, init_activity_model
from chd_jax.models.links.basis import accumulate_traces
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.profiles import Calendar, Profiles
from chd_jax.models.links.segmentation import fit_step_rates
from chd_jax.scoring.link_candidates import LinkCandidates
from chd_jax.scoring.registry import create_scorer
from chd_jax.scoring.scorer import Question


@pytest.fixture(scope="module")
def dated(run):
    """A run with a calendar, drift, slow kernels, echoes and a random gate, and its source."""
    events = dataclasses.replace(
        SCENARIOS["workflow, equal waits"], sequence_count=200
    ).generate_events()
    fitted, rng = fit_without_gate(run, events), np.random.default_rng(0)
    background, graph, _ = fitted.params
    assert len(graph.echo_causes) > 1
    hourly = np.float32(rng.uniform(0.2, 2, graph.responses.daily.shape))
    gate_inputs = np.float32(rng.random(graph.gate_inputs.shape) / 20)
    gate_inputs[-1] = 0  # The padding.
    graph = graph._replace(
        gate_inputs=gate_inputs,
        responses=graph.responses._replace(daily=hourly),
    )
    weekly = np.float32(rng.uniform(0.2, 2, background.calendar.weekly.shape))
    background = background._replace(calendar=background.calendar._replace(weekly=weekly))
    params = fitted.params._replace(background=background, graph=graph)
    fitted = dataclasses.replace(fitted, params=params)
    return fitted, fitted.source(events)


def test_accumulated_traces_are_the_sum_over_earlier_events():
    rng, scales = np.random.default_rng(0), np.float32([0.1, 3, 50, 1e30])
    times, groups = np.sort(rng.uniform(0, 100, 37)), np.sort(rng.integers(3, size=37))
    found = accumulate_traces(times, groups, scales)
    for event in range(37):
        ages = times[event] - times[: event + 1][groups[: event + 1] == groups[event]]
        x = ages[:, None] / scales
        expected = [(x**n * np.exp(-x) / math.factorial(n)).sum(axis=0) for n in range(3)]
        np.testing.assert_allclose(found[:, event], expected, atol=1e-4)


def test_a_step_function_has_the_planted_boundaries_and_no_others():
    rates = np.repeat([[2.0, 20.0, 2.0], [5.0, 5.0, 5.0]], [300, 40, 300], axis=1)
    found, _ = fit_step_rates(np.random.default_rng(0).poisson(rates), np.ones(rates.shape), 8.0)
    assert np.flatnonzero(np.diff(found[0])).tolist() == [299, 339]
    assert np.ptp(found[1]) == 0
    np.testing.assert_allclose(found, rates, rtol=0.1)


def test_the_activity_is_the_sum_over_all_paths_of_levels(run):
    events = chd.read_events({"time": [0.0, 1.0, 1.5]}, observed_until=4.0)
    encoding = dataclasses.replace(run.encoding, mark_names=events.mark_names, scale=1.0)
    log = dataclasses.replace(run, encoding=encoding, model=chd.Hawkes(1)).source(events)
    model, exposures = init_activity_model(), np.array([[1.0, 0.5, 2.5], [0.1, 0.05, 0.25]])
    rates, excitations, classes = np.array([0.7, 0.2]), np.array([0.0, 0.4]), np.array([0, 1])
    found = infer_activity(
        model, log.to_observed_log(encoding), exposures, rates, excitations, classes
    )
    paths = np.array(list(itertools.product(range(len(model.levels)), repeat=3)))
    weights = model.initial[paths[:, 0]] * model.transitions[paths[:, :-1], paths[:, 1:]].prod(1)
    weights *= np.exp(-np.einsum("cpi,ci->p", model.factors[:, paths], exposures))
    weights *= (rates * model.factors[classes, paths[:, :2]] + excitations).prod(axis=1)
    assert found.log_likelihood == pytest.approx(np.log(weights.sum()), abs=1e-4)
    expected = np.einsum("cpi,p->ci", model.factors[:, paths], weights / weights.sum())
    np.testing.assert_allclose(found.mean, expected, rtol=1e-3)


def test_the_rate_of_an_event_is_the_same_on_the_host_and_on_the_device(dated):
    run, source = dated
    # Windows hold the drift as trained, so the host's path must use the same.
    inference = source.backgrounds.inference
    inference.__dict__["_posterior"] = (
        dataclasses.replace(inference.background, model=inference.background_model),
        inference._stored_effects,
    )
    spans = source.index.get_spans(source.index.sample(150, 0))
    windows = jax.vmap(lambda x: x.take_first_target())(source.gather_windows(spans))
    scorer = create_scorer(run.model, run.params, Question.RATE)
    score = jax.jit(jax.vmap(scorer.score_subset))(windows, windows.history_valid)
    expected = LinkCandidates(inference).compute_log_rates(
        create_event_targets(source, spans.split)
    )[0]
    np.testing.assert_allclose(-score, expected, atol=5e-3)


def test_a_subset_scores_as_the_history_in_which_the_other_events_never_happened(dated):
    run, source = dated
    windows = source.windows(source.index.sample(6, 1))
    windows = windows._replace(target_scored=windows.target_valid & (np.arange(5) == 0))
    masks = (
        np.random.default_rng(0).random(windows.history_valid.shape) < 0.5
    ) & windows.history_valid

    @jax.jit
    def score_both_ways(window, keep):
        state = chd.read_history(run.model, run.params, window, keep).state
        times = window.target_gaps[0] * (np.arange(4000) + 0.5) / 4000
        compute_rates = functools.partial(run.model.intensity, run.params, state)
        hazard = jax.vmap(compute_rates)(times).sum(axis=1).mean() * window.target_gaps[0]
        rate = compute_rates(window.target_gaps[0])[window.target_marks[0]]
        score = chd.log_perplexity(run.model, run.params, window, keep, run.config.criterion)
        return score, hazard - jax.numpy.log(rate)

    for index, keep in enumerate(masks):
        score, expected = score_both_ways(windows.take(index), keep)
        assert float(score) == pytest.approx(float(expected), abs=0.05)


def test_few_and_many_links_take_paths_that_agree(dated, monkeypatch):
    run, source = dated
    state = jax.tree.map(lambda x: x[0], source.backgrounds(*np.array([[30], [31]])))
    hazards = []
    for limit in (0, 4096):
        monkeypatch.setattr(links, "_MAX_DENSE_PAIRS", limit)
        links.compute_drive.clear_cache()
        links.integrate_rates.clear_cache()
        hazards.append(jax.jit(lambda x: run.model.cumulative_hazard(run.params, x, 3.0))(state))
    np.testing.assert_allclose(*hazards, rtol=1e-4)


def test_the_rate_stays_bounded_after_a_huge_burst(run):
    start = run.model.start(run.params)
    flooded = start._replace(history=start.history._replace(traces=start.history.traces + 1e6))
    compute_rates = jax.jit(functools.partial(chd.intensity, run.model, run.params))
    for elapsed in (0.0, 1e3, 1e12):
        assert np.isfinite(compute_rates(flooded, elapsed)).all()


def test_parent_probabilities_sum_to_the_drivers_and_leave_the_background_its_share(dated):
    _, source = dated
    inference = source.backgrounds.inference
    sampler, candidate_source = LinkSampler(inference), LinkCandidates(inference)
    for mark in inference.params.graph.effect_marks:
        targets = create_event_targets(source, sampler.events_by_mark[mark])
        candidates = candidate_source.choose_candidates(targets, np.ones(len(targets.marks)), 128)
        assert candidates.probabilities.min() >= 0
        assert candidates.probabilities.sum(axis=1).max() <= 1 + 1e-5
        sample, kinds = (
            sampler.draw_sample(mark, 100),
            source.stream.kinds[candidates.events.clip(0)],
        )
        expected = [candidates.probabilities[kinds == cause].sum() for cause in sample.causes]
        np.testing.assert_allclose(sample.attributed_counts, expected, rtol=1e-3, atol=1e-3)


def test_a_parents_probability_is_its_kernels_share_of_the_rate(run):
    events = chd.simulate.hawkes([0.1, 0.05], [[0, 0.8], [0, 0]], sequences=100)
    table = chd.why(fit_without_gate(run, events), events, "1", force=True).to_frame()
    table = table.filter(status="explained")
    np.testing.assert_allclose(table["probability"], -np.expm1(-table["effect"]), atol=1e-4)
    # Of the events listed with some probability, that share is the true parent.
    is_parent = table["cause_row"].to_numpy() == events.parents[table["row"]]
    assert is_parent.mean() == pytest.approx(table["probability"].mean(), abs=0.03)


def test_an_additive_log_gets_no_gate_and_stops_training_early():
    run = chd.fit(chd.simulate.hawkes([0.3, 0.1], np.array([[0, 0.8], [0, 0]]), 2.0, sequences=100))
    assert not any(np.any(x) for x in run.params.learned)
    assert len(run.curves) <= 8


def test_a_sample_of_a_large_log_is_no_evidence_for_a_gate(monkeypatch):
    monkeypatch.setattr(dataset, "_MAX_EVENTS", 300)
    events = chd.simulate.hawkes([0.3, 0.1], np.array([[0, 0.8], [0, 0]]), 2.0, sequences=600)
    assert not any(np.any(x) for x in chd.fit(events).params.learned)


@pytest.fixture(scope="module")
def office_log():
    events = SCENARIOS["cascade, office hours"].generate_events(0).select(np.arange(3))
    encoding = Encoding.from_events(events, events, Settings().data)
    return WindowSource.from_events(events, encoding, Settings().window).to_observed_log(encoding)


def test_the_mass_of_an_interval_is_the_integral_of_the_profile(office_log):
    log, rng = office_log, np.random.default_rng(0)
    edges = np.array([0, 9_000_500, 9_001_000, 60_000_000, 86_400_000], np.int32)
    calendar = Calendar(edges, rng.random((2, 4)), rng.random((2, 7)))
    drift_edges = np.quantile(log.clock, [0.3, 0.6])
    profiles = Profiles(np.arange(2), calendar, drift_edges, rng.random((2, 3)))
    masses = profiles.integrate_intervals(log)
    for event in [*rng.integers(len(log), size=50), *log.durations.argsort()[-20:]]:
        clock = (
            log.clock[event] + (np.arange(20_000) + 0.5) / 20_000 * log.durations[event] * log.scale
        )
        expected = [profiles.get_factors(x, clock).mean() * log.durations[event] for x in (0, 1)]
        np.testing.assert_allclose(masses[:, event], expected, rtol=0.01)


def test_an_echos_density_counts_the_events_in_its_range(office_log):
    log, rng = office_log, np.random.default_rng(0)
    index = HistoryIndex(log, np.array([1, 1e30], np.float32), log.kinds.max() + 1)
    kinds, ranges = np.array([0, 1, 0, 0]), np.array([[2, 3], [0, 9], [3, 7.5], [40, 90]])
    points = log.get_points(np.sort(rng.choice(log.scored, 300)))
    expected = [
        [
            np.sum((log.kinds[first:stop] == kind) & (ages >= low) & (ages < high)) / (high - low)
            for kind, (low, high) in zip(kinds, ranges, strict=True)
        ]
        for first, stop, time in zip(*points, strict=True)
        for ages in [time - log.times[first:stop]]
    ]
    assert np.any(expected, axis=0).all()
    found = index.compute_echo_densities(kinds, ranges, points)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
