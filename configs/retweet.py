"""The paper's thresholds and first window setting on Retweet."""

from chd_jax import config as defaults


def get_config(budget="default"):
    config = defaults.get_config(budget)
    config.data.simulator = "retweet"
    config.data.ties = "ordered"
    config.model.name = "fullynn"
    config.criterion.name = "paper"
    config.window.full_only = True
    if budget == "paper":
        config.model.hazard_size = 16
        config.model.hazard_layers = 4
        config.model.steps = 400_000
        config.distiller.batch_size = 256
    return config
