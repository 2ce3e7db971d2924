"""The default model: a background, sparse links between marks, and a gate."""
