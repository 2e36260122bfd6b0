"""File systems, and the folders that jobs write."""
