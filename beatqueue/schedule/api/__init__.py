"""`Schedules`: reading and steering schedules from any process."""
