"""The checks of each group, one module to a group."""
