"""Queued runs, and the workers that take them, with due timers and the runs of dead owners."""
