"""The study file as typed models, and its expansion into cases and rounds."""
