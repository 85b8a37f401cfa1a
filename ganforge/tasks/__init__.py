"""What the engine trains: networks, data, phases, samples and evaluation."""
