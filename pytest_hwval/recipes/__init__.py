"""Recipe and limit files."""
