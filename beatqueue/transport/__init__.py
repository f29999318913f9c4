"""kombu's transport interface, on top of the broker."""
