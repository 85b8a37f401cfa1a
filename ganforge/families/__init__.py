"""One torch-free descriptor for each family of models. Their networks are in `models_search/`."""
