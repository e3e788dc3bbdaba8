"""The algebra of aggregates, apart from any window: partial results, and how they combine."""
