"""One folder for each family of models.

Its `__init__.py` is the descriptor, which defines `FAMILY` and imports no torch. Beside it, each model has
a file of its own name, with `Generator(args)`, `Discriminator(args)` or both.
"""
