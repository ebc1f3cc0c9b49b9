"""Sends scripts into a server's own environment and brings back what they find."""
