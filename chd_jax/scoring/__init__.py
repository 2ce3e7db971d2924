"""The one door to a model: deleting events, and scoring what is asked."""
