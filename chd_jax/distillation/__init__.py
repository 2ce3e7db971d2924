"""The fewest earlier events that a prediction rests on: for windows, and for single events."""
