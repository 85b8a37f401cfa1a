"""The one training engine, and the run folder that it fills."""
