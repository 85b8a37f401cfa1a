"""ganforge."""
