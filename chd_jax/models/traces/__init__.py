"""The default model, and what its linear state makes possible."""
