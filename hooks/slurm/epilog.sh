#!/bin/sh
# An Epilog for a site that has its own. gpumode goes first, so that nothing can skip the restore.
# Every script runs whatever the others do, and a failure of any drains the node.

# A script or a folder of scripts, or a link to either. It may be absent.
site=/etc/slurm/site-epilog

# Slurm runs the scripts of a folder in reverse order of their names.
set -- "$site"
if [ -d "$site" ]; then
    set --
    for script in "$site"/*; do set -- "$script" "$@"; done
fi

status=0
/usr/bin/gpumode epilog --scheduler slurm || status=$?
for script; do
    if [ -e "$script" ] || [ -L "$script" ]; then "$script" || status=$?; fi
done
exit "$status"
