"""The array libraries that workloads run on."""
