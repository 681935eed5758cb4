"""Leases, supervised device workers and driver queries."""
