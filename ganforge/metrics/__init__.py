"""Extractors, features, statistics and scores, each with its protocol."""
