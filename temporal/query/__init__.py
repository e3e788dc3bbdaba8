"""Queries as frozen plans: what a stream means, and how the optimizer may rewrite it."""
