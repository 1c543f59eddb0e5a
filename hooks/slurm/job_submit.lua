-- For the folder of slurm.conf, with JobSubmitPlugins=lua. A site that has a job_submit.lua adds
-- these calls to it, after whatever chooses the job's partition.
local gpumode = dofile("/etc/slurm/gpumode.lua")

function slurm_job_submit(job_desc, part_list)
    return gpumode.submit(job_desc, part_list)
end

function slurm_job_modify(job_desc, job_rec)
    return gpumode.modify(job_desc, job_rec)
end
