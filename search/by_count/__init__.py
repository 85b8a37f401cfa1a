"""A search that is given counts: `--n_trials` trials of `--max_iter` steps. Begin with `stages.py`."""
