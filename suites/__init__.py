"""The hardware tests. They are installed as ``pytest_hwval.suites``."""
