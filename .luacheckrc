-- What Lua 5.1 to 5.4 have in common: Slurm may be built with any of them.
std = "min"
read_globals = { "slurm" }
files["hooks/slurm/job_submit.lua"] = { globals = { "slurm_job_submit", "slurm_job_modify" } }
