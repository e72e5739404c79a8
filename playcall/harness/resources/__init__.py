"""What the participants of a run share: its money, the disk, and such things as a browser."""
