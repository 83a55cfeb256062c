"""What the fitting functions return."""
