"""Reads the files that hold many images: archives, arrays and tables."""
