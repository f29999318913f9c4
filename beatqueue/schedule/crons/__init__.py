"""`@cron`: declaring jobs, finding them and running them. Nothing here needs a database."""
