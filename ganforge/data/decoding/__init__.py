"""Turns one stored picture into 8-bit pixels, and notices what is odd about it."""
