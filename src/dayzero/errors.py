"""The one error that users see."""


class DayzeroError(Exception):
    """Says what happened, where, and what to do. Shown without a traceback."""
