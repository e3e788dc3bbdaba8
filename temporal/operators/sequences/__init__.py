"""Operators in which an event's output depends on its neighbours in time."""
