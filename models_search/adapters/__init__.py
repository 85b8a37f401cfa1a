"""Fits a user's network to what ganforge expects of any: how it is called, and the images that it makes."""
