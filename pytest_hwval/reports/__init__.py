"""Reports. They read the run record and nothing else."""
