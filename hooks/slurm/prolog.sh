#!/bin/sh
# A Prolog for a site that has its own. gpumode goes last, so that it can skip none of the site's
# scripts, and a GPU test among them does not meet a mode that the job chose. If one of them fails
# the job does not start, and no mode has been changed.

# A script or a folder of scripts, or a link to either. It may be absent.
site=/etc/slurm/site-prolog

# Slurm runs the scripts of a folder in reverse order of their names.
set -- "$site"
if [ -d "$site" ]; then
    set --
    for script in "$site"/*; do set -- "$script" "$@"; done
fi

for script; do
    if [ -e "$script" ] || [ -L "$script" ]; then "$script" || exit; fi
done
exec /usr/bin/gpumode prolog --scheduler slurm
