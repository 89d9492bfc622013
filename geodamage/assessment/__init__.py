"""A stored result: its run record, buildings, verdicts and counts."""
