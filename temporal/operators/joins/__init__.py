"""Operators with two inputs. None sorts or buffers its input to get order."""
