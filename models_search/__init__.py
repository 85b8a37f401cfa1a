"""The built-in models, in `families/`, and the `layers/` that they share. A user's files may lie here too."""

# This makes `models_search.NAME` find the files in those folders.
import ganforge.import_paths  # noqa: F401
