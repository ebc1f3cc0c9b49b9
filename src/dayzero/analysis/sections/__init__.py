"""The sections of a report: each a pure function from a study's results to blocks."""
