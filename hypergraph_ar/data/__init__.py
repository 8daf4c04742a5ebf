"""Clips, datasets, the readers that make them and the transforms that feed models."""
