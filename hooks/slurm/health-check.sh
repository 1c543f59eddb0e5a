#!/bin/sh
# A HealthCheckProgram, which can take no arguments. It keeps the node's GPU features true:
#
#   HealthCheckProgram=/usr/share/gpumode/hooks/slurm/health-check.sh
#   HealthCheckInterval=300
#
# Slurm gives it neither PATH nor SLURM_CONF. If scontrol or slurm.conf is in an unusual place, set
# features.scontrol or features.slurm_conf in gpumode's configuration.
exec /usr/bin/gpumode features --apply
