"""The part of the scheduler that runs inside workers. Nothing here needs a database."""
