#!/bin/sh
# A TaskProlog for a site that has one already. gpumode's status must get through: it is what
# stops a job whose request was refused.
/usr/bin/gpumode task-prolog || exit
exec /etc/slurm/site-task-prolog
