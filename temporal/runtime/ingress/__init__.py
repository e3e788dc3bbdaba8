"""The way in: reading data, checking it, and deriving a source's progress."""
