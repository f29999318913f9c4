"""A small shop on beatqueue. `shop.py` is the app; `scripts/example` runs it."""
