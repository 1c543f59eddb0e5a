#!/bin/sh
# A HealthCheckProgram, which can take no arguments. It drains and resumes the node as the binary
# alone would, and also keeps the node's GPU features true:
#
#   HealthCheckProgram=/usr/share/gpumode/hooks/slurm/health-check.sh
#   HealthCheckInterval=300
#
# Slurm gives it neither PATH nor SLURM_CONF. If scontrol or slurm.conf is in an unusual place, set
# features.scontrol or features.slurm_conf in gpumode's configuration.

# The status is the verdict, which is no failure of this script.
/usr/bin/gpumode check --apply --scheduler slurm
exec /usr/bin/gpumode features --apply
