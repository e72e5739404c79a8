"""What a user writes for an evaluation, and the plan that is made of it."""
