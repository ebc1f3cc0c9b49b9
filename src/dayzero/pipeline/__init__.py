"""A run of a study as jobs: what is left to do, and the doing of each."""
