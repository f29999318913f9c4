"""`beatqueue:Pool`: children that take leases themselves, and a parent that only supervises."""
