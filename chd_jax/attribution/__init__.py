"""What caused the events of a log: parent probabilities, and the links that they sum to."""
