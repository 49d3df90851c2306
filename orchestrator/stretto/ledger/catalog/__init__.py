"""What there is: lists of runs, workers and schedules."""
