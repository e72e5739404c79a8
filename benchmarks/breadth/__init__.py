"""Time each feature through each interface, and see how the time grows."""
