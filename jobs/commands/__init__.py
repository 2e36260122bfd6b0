"""One file for each command, readable as its recipe."""
