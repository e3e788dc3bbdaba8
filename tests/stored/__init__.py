"""Files that earlier releases wrote, which this one must still open. Never change or remove one.

`python -m tests.stored.write` adds those that are missing, in the current format.
"""
