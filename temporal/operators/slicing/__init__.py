"""Final results over append-only input, from slices that queries with different windows share."""
