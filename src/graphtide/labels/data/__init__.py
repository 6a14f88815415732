"""Reading and storing labels, and what fitting freezes about them."""
