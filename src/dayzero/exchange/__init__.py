"""A package of version 0.1.0. `released_modules` leads from its modules to their new paths."""
