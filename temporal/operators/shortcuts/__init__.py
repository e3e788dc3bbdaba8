"""Quicker ways to results, for input that is dense in time.

Each does away with an index by going over all of its state in every step. That pays while the steps bring about as many
events as it touches. When they don't, it hands its state over to the general operator, for good. It also does so to be
saved, so that snapshots have one format.
"""
