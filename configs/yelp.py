"""The paper's thresholds and first window setting on Yelp."""

from chd_jax import config as defaults


def get_config(budget="default"):
    config = defaults.get_config(budget)
    config.data.simulator = "yelp"
    config.data.ties = "ordered"
    config.model.name = "fullynn"
    config.criterion.name = "paper"
    config.window.full_only = True
    config.criterion.epsilon_l = 0.6
    if budget == "paper":
        config.model.hazard_size = 16
        config.model.hazard_layers = 4
    return config
