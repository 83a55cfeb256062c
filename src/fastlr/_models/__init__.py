"""The fitting functions, a file for each way to fit."""
