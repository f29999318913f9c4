"""Runs a mixed load for a long time, and judges whether memory, keys and connections level off."""
