"""Finds the first pass or layer at which a model's results go wrong."""
