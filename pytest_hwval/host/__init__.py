"""Read-only facts of this machine."""
