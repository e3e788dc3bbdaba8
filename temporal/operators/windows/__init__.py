"""Windows. One operator combines a geometry, a store and a calculator; a strategy is a choice of the last two."""
