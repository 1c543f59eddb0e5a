#!/bin/sh
# A TaskProlog for a site that has its own. gpumode's status must get through: it is what stops a
# job whose request was refused.

# A script, or a link to one. It may be absent.
site=/etc/slurm/site-task-prolog

/usr/bin/gpumode task-prolog || exit
if [ -e "$site" ] || [ -L "$site" ]; then exec "$site"; fi
