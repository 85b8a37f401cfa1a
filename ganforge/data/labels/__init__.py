"""Finds the class of each image, in folders, tables or arrays."""
