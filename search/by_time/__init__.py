"""A search that is given a time, `--time_budget`. Begin with `stages.py`."""
