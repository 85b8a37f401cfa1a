"""Architecture search: the only code that imports Optuna."""
