"""Finds, before the weights load, the faults that would waste a start."""
