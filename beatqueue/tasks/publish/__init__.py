"""From a checked call to the broker: one at a time, in bulk, or from async code."""
