#!/bin/sh
# A Prolog for a site that has one already. gpumode goes last, so that a GPU test in the site's
# script does not meet a mode that the job chose. If that script fails the job does not start,
# and no mode has been changed.
/etc/slurm/site-prolog || exit
exec /usr/bin/gpumode prolog --scheduler slurm
