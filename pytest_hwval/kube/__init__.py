"""What a run leaves in Kubernetes: labels, events, remembered faults and the quarantine taint."""
