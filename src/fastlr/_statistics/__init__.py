"""Standard errors, intervals and the summary table. Nothing here runs until asked for."""
