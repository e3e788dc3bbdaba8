"""Snapshots: the container, format 2, and the translation from format 1."""
