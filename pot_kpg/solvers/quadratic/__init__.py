"""Internal: descent on a Gromov-Wasserstein objective."""
