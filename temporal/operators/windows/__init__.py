"""Windows. One operator combines a geometry with a store, and a strategy is a choice of store."""
