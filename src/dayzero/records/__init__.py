"""Versioned record formats, their paths, and atomic append-only storage."""
