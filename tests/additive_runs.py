"""Runs of `links` without the gate, which compile nothing and so are quick to fit."""

import dataclasses

import chd_jax as chd
from chd_jax.attribution.drivers import add_untested_pairs, build_link_table
from chd_jax.data.encoding import Encoding
from chd_jax.data.windows import WindowSource
from chd_jax.models.links.additive_fit import fit_additive
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.params import pack_params
from chd_jax.runs.encoded_log import EncodedLog


def fit_without_gate(template, events):
    """Returns the run `template` with the additive model of `events`."""
    config, model = template.config, chd.Links()
    encoding = Encoding.from_events(events, events, config.data)
    log = WindowSource.from_events(events, encoding, config.window).to_observed_log(encoding)
    sizes = len(encoding.mark_names), len(encoding.kind_marks)
    fit = fit_additive(log, *sizes, model.link_evidence, model.echoes, model.max_causes)
    scales = fit.index.scales
    effects = fit.effects or [Effect.create_placeholder(len(scales))]
    params = pack_params(fit.background.model, effects, scales, log.scale, log.dated)
    params = params._replace(graph=params.graph._replace(gate_inputs=0 * params.graph.gate_inputs))
    curves = template.curves.filter(stage="model")  # Its distiller is for other marks.
    return dataclasses.replace(
        template, model=model, encoding=encoding, params=params, curves=curves, test=events
    )


def compute_drivers(run, events):
    """Returns the drivers table, without the search that only `cases` needs."""
    read = EncodedLog.from_events(run, events, force=True)
    return add_untested_pairs(read, build_link_table(read, True), events.mark_names).collect()
