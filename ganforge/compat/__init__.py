"""Other tools' flags and checkpoints, translated at the door."""
