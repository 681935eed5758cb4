"""What runs on a device. Workloads measure and never judge."""
