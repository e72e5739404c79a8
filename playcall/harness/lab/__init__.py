"""What a user writes for an evaluation: the lab, its cases and its personas."""
