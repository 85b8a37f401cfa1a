"""Finds the files that make up a data set: in folders, patterns and archives."""
