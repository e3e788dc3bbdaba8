"""Writes the pages under `docs/reference` from the docstrings: `python -m tests.reference`."""
