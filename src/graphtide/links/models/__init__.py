"""The link models, their protocol (`base.py`), and the replay path that drives them."""
