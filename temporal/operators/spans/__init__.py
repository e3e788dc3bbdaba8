"""Operators that look at one event at a time, and the expressions that they evaluate."""
