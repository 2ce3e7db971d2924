"""One backend for each family of models. `registry.select_backend` chooses it."""
