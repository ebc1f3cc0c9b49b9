"""Runs in the server's environment, so: Python 3.9, the standard library, and only each other."""
