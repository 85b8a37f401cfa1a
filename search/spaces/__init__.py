"""The built-in `auto` space, users' spaces, and how designs are drawn from any space."""
