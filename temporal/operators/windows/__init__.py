"""Windows: one store of slices, read by an assigner for each window type, in every output mode."""
