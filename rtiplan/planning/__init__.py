"""The planner's solver, on plain arrays. An *action* is a tier less one: 0, 1 or 2."""
