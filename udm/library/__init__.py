"""Modules that are ready to use, by class or by name."""
