"""Collectives among the devices of a node, or of a job."""
