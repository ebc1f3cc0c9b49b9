"""Names of version 0.1; see `released`."""

from dayzero.analysis.released import article_markdown

__all__ = ["article_markdown"]
