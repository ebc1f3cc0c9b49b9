"""Starts servers, keeps at most one up on a host, and lends it to one job at a time."""
