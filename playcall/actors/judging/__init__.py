"""From a model's free text to one of a state's outcomes."""
