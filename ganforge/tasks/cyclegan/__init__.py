"""Unpaired translation between two sets of images."""
