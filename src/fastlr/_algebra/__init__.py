"""Linear algebra on a design or a solution, which several features share."""
