"""The paper's thresholds and first window setting on StackOverflow."""

from chd_jax import config as defaults


def get_config(budget="default"):
    config = defaults.get_config(budget)
    config.data.simulator = "stackoverflow"
    config.data.ties = "ordered"
    config.model.name = "fullynn"
    config.criterion.name = "paper"
    config.window.full_only = True
    config.window.history = 40
    config.window.targets = 15
    return config
