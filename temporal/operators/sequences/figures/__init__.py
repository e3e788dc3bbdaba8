"""A figure for each event, from the events around it: `lag`, `lead`, `ewm_mean`, `over` and `window_join`."""
