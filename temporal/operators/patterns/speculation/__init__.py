"""SPECTRE: searches windows that consumption makes dependent on several threads, by betting on what is consumed."""
