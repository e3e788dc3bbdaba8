"""The slice store, and how a window's result is combined from its slices."""
