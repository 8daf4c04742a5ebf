"""Saved runs: metadata, weights, scores and prediction."""
