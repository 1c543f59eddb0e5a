#!/bin/sh
# An Epilog for a site that has one already. gpumode goes first, so that nothing can skip the
# restore. The site's script runs either way, and a failure of either drains the node.
status=0
/usr/bin/gpumode epilog --scheduler slurm || status=$?
/etc/slurm/site-epilog || status=$?
exit "$status"
