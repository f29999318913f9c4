"""Imported by a worker's child that was spawned, and so inherited nothing."""

from beatqueue.telemetry.activation import install

install()
