"""The two networks that rank history events, and how they learn."""
