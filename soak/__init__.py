"""Runs a mixed load for a long time, and judges whether memory, keys and connections level off."""

SETTINGS_VARIABLE = "SOAK_SETTINGS"
