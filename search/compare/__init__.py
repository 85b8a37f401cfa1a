"""`ganforge compare`: trains a list of models on equal terms, on the search's scheduler, and ranks them."""
