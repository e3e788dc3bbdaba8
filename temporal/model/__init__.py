"""Time, batches of changes, and the compiled primitives that compare and order their rows."""
