//! What `doctor` reads of Slurm's configuration.
