"""What a participant works in, what it changed there, and how much of that the check sees."""
