"""What may be shown of a run, and to whom."""
