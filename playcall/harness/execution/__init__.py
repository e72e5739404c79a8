"""Running a lab's participants, in one process or in many."""
