"""Pins, fetches and verifies what a server runs: weights, images and conda environments."""
