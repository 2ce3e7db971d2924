"""Models from other frameworks, which are called on the host with NumPy arrays."""
