"""Generating images from noise."""
