"""The indexed strategy, for whatever needs a window's events: the two indexes, and the calls to modules."""
