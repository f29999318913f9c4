"""`@task`: tasks whose arguments and results are checked against their annotations."""
