"""One checked state for pickles and files, and the archive that holds it."""
