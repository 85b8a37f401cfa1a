"""Finds the files that make up a data set: folders, patterns, splits and named sets."""
