"""The pytest plugin. pytest loads `entry`; everything else is imported on first use."""
