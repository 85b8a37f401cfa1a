"""`ganforge shrink`: cheaper generators from a trained one."""
