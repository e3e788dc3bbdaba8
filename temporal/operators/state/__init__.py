"""Columnar containers from which stateful operators are built. Each serves all keys at once."""
