"""Listing, moving and pruning recorded runs."""
