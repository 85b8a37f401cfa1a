"""Results, ranked and rendered."""
