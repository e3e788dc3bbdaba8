"""Ways in and out of the engine: `adapters.files` and `adapters.spark`."""
