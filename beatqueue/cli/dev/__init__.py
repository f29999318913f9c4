"""The parts of `beatqueue dev`."""
