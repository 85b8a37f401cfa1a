"""Typed settings. Flags and YAML keys both derive from them, and nothing here imports torch."""
