-- gpumode's module for job_submit.lua, for Lua 5.1 and later. It refuses a bad GPU request, and
-- gives a job the features that its partition prefers.
--
-- It only carries facts to the binary and the verdict back. Without a verdict the job is accepted,
-- since the node checks again.
local gpumode = {
    -- Shell text. A site's script may replace it, to add --config for instance.
    command = "/usr/bin/gpumode",
}

local REFUSED = 3
-- The controller does nothing else meanwhile.
local PATIENCE_SECONDS = 5
-- After a failure, or a binary that hangs would cost that for every job.
local PAUSE_SECONDS = 60
local PREFERENCES_SECONDS = 60
local PENDING = 0
local TRES_FIELDS = { "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task" }
local TEXT_FIELDS = { "comment", "extra" }
local FEATURE_FIELDS = { "features", "prefer" }
local RULE_FIELDS = { "partition", "account", "qos" }
local SPANK_FIELDS = { GPU_CMODE = "mode", GPU_POWER = "power", GPU_MPS = "mps" }
local MODE_FEATURES = { gpu_shared = true, gpu_exclusive = true, gpu_prohibited = true }

local function given(text)
    return text ~= "" and text or nil
end

local function is_within(seconds, since)
    return since and math.abs(os.time() - since) < seconds
end

-- The first mode that an expression names, as it is spelt there.
local function mode_in(features)
    for feature in (features or ""):gmatch("[^%s&|,*()%[%]]+") do
        if MODE_FEATURES[feature:lower():gsub("-", "_")] then
            return feature
        end
    end
end

local failed_at

-- Returns the binary's status and words, or nothing. In Lua 5.1 only the shell can tell the status.
local function validate(options)
    if is_within(PAUSE_SECONDS, failed_at) then
        return
    end
    local line = "timeout -s KILL %d %s validate %s 2>&1; echo $?"
    local pipe = assert(io.popen(line:format(PATIENCE_SECONDS, gpumode.command, options)))
    local printed = pipe:read("*a")
    pipe:close()
    local words, status = printed:match("^(.-)\n?(%d+)\n$")
    status = tonumber(status)
    if status == 0 or status == REFUSED then
        return status, words
    end
    failed_at = os.time()
    slurm.log_error(
        "gpumode: the job is accepted unchecked, as are all for %d s: %s failed (%s): %s",
        PAUSE_SECONDS, gpumode.command, tostring(status), words or ""
    )
end

-- The job's text goes through a file, so that the shell never sees it.
local function validate_job(fields)
    local path = os.tmpname()
    local ran, status, words = pcall(function()
        local file = assert(io.open(path, "wb"))
        for name, value in pairs(fields) do
            file:write(name, "=", value, "\0")
        end
        assert(file:close())
        return validate("--slurm-job <" .. path)
    end)
    os.remove(path)
    assert(ran, status)
    return status, words
end

-- The kind and the count of one resource. Slurm writes gres:gpu:a100:2, and later releases
-- gres/gpu=2. A type may end in digits, so only a whole last field is a count.
local function resource_in(item)
    return item:gsub("^gres[:/]", ""):match("^[^:=]*"), tonumber(item:match("[:=](%d+)$") or "1")
end

-- Whether the job has GPUs, and whether it shares them.
local function gpus_of(field)
    local has, shares = false, false
    for _, name in ipairs(TRES_FIELDS) do
        for item in (field(name) or ""):gmatch("[^,]+") do
            local kind, count = resource_in(item)
            shares = shares or (count > 0 and (kind == "shard" or kind == "mps"))
            has = has or shares or (count > 0 and kind == "gpu")
        end
    end
    return has, shares
end

-- The places where the job may ask for something. Most jobs have none, and start no process.
local function requests_of(field)
    local found = {}
    for _, name in ipairs(TEXT_FIELDS) do
        local text = field(name)
        found[name] = text and text:lower():find("gpu", 1, true) and text or nil
    end
    -- Both, since a preference without a mode hides that of the constraints.
    if mode_in(field("features")) or mode_in(field("prefer")) then
        found.features, found.prefer = field("features"), field("prefer")
    end
    -- This table counts from 0.
    for _, variable in pairs(field("spank_job_env") or {}) do
        local name, value = variable:gsub("^SPANK_", ""):match("^([^=]*)=(.+)$")
        if SPANK_FIELDS[name] then
            found[SPANK_FIELDS[name]] = value
        end
    end
    return found
end

-- `describe` adds what the rules depend on, beside the job's owner.
local function is_refused(field, owner, describe)
    local has_gpus, shares = gpus_of(field)
    local fields = has_gpus and requests_of(field) or {}
    if not next(fields) then
        return false
    end
    fields.user, fields.gid = owner.user_name, ("%.0f"):format(owner.group_id)
    fields.shares = shares and "yes" or nil
    describe(fields)
    local status, words = validate_job(fields)
    if given(words) then
        slurm.log_user("%s", words)
    end
    return status == REFUSED
end

local preferences, preferences_read = {}, nil

-- That of the first of the partitions to have one.
local function preference_of(partitions)
    if not is_within(PREFERENCES_SECONDS, preferences_read) then
        local _, lines = validate("--preferences")
        if lines then
            preferences, preferences_read = {}, os.time()
            for partition, features in lines:gmatch("(%S+) (%S+)") do
                preferences[partition] = features
            end
        end
    end
    for partition in (partitions or ""):gmatch("[^,]+") do
        if preferences[partition] then
            return preferences[partition]
        end
    end
end

-- An expression that may stand beside "&", or nil: parentheses do not nest, and counts would
-- change their meaning.
local function operand(features)
    if features:find("[*%[]") then
        return nil
    elseif not features:gsub("%b()", ""):find("|") then
        return features
    end
    return not features:find("%(") and "(" .. features .. ")" or nil
end

-- A preference that is honoured takes the place of the constraints, so it must repeat them.
local function both(constraints, preference)
    if not (constraints and preference) then
        return constraints or preference
    end
    local ours, theirs = mode_in(constraints), mode_in(preference)
    if ours and theirs and ours ~= theirs then
        return nil
    end
    local left, right = operand(constraints), operand(preference)
    return left and right and left .. "&" .. right or nil
end

-- A user's own preference would hide the mode in their constraints from the node. Where the mode
-- cannot be added, the binary refuses the job unless it names one in another place.
local function with_mode(prefer, constraints)
    return not mode_in(prefer) and both(prefer, mode_in(constraints)) or prefer
end

local function default_partition(part_list)
    for name, partition in pairs(part_list) do
        if partition.flag_default == 1 then
            return name
        end
    end
end

-- From 24.11 at the latest, Slurm holds a job for good if the preferred nodes are too few for it.
local function may_span_nodes(job_desc)
    local function exceeds_one(name)
        return (job_desc[name] or 1) > 1 and job_desc[name] ~= slurm.NO_VAL
    end
    local gpus = 0
    for item in (job_desc.tres_per_job or ""):gmatch("[^,]+") do
        local kind, count = resource_in(item)
        gpus = gpus + (kind == "gpu" and count or 0)
    end
    return job_desc.max_nodes ~= 1
        and (exceeds_one("min_nodes") or exceeds_one("num_tasks") or gpus > 1)
end

local function submit(job_desc, part_list)
    local function field(name)
        return given(job_desc[name])
    end
    local partitions = field("partition")
    -- Slurm gives a job its reservation's partition only later.
    if not partitions and not field("reservation") then
        partitions = default_partition(part_list)
    end
    if field("prefer") then
        job_desc.prefer = with_mode(field("prefer"), field("features"))
    end
    local function describe(fields)
        -- Slurm fills in the defaults only later. Without a default QOS, the binary tries each.
        fields.partition, fields.qos = partitions, field("qos") or field("default_qos")
        fields.account = field("account") or field("default_account") or ""
        for name, partition in pairs(part_list) do
            fields["nodes." .. name] = partition.nodes
        end
    end
    if is_refused(field, job_desc, describe) then
        return slurm.ERROR
    end
    if not field("prefer") and not field("req_nodes") and not may_span_nodes(job_desc) then
        local preference = preference_of(partitions)
        -- Only then: before 22.05 there is no such field, and setting it logs an error.
        if preference then
            job_desc.prefer = both(field("features"), preference) or ""
        end
    end
    return slurm.SUCCESS
end

-- job_desc holds only what changes, and "" for what is cleared.
local function modify(job_desc, job_rec)
    local function field(name)
        return given(job_desc[name] or job_rec[name])
    end
    local function changes(names)
        for _, name in ipairs(names) do
            if job_desc[name] then
                return true
            end
        end
    end
    if given(job_desc.prefer) then
        job_desc.prefer = with_mode(job_desc.prefer, field("features"))
    end
    local matters = changes(TEXT_FIELDS) or changes(FEATURE_FIELDS) or changes(TRES_FIELDS)
    local function describe(fields)
        fields.partition, fields.account, fields.qos = field("partition"), field("account"), field("qos")
    end
    if (matters or changes(RULE_FIELDS)) and is_refused(field, job_rec, describe) then
        return slurm.ERROR
    end
    local moves = changes({ "features", "partition" }) and job_rec.job_state % 256 == PENDING
    if moves and not job_desc.prefer then
        -- The preference from submission repeats the old constraints or their mode, or would hide
        -- the new mode, and Lua cannot read it.
        local preference = preference_of(field("partition"))
        local has_mode = job_desc.features
            and (mode_in(job_desc.features) or mode_in(job_rec.features))
        if has_mode or preference or preference_of(job_rec.partition) then
            job_desc.prefer = both(field("features"), preference) or field("features") or ""
            -- Slurm takes Lua's "" for no change, so only the user can clear it.
            if has_mode and not given(job_desc.prefer) and gpus_of(field) then
                slurm.log_user("gpumode: request refused: to drop the mode, give Prefer= too")
                return slurm.ERROR
            end
        end
    end
    return slurm.SUCCESS
end

local function accepting_on_error(check)
    return function(...)
        local ran, result = pcall(check, ...)
        if ran then
            return result
        end
        slurm.log_error("gpumode: the job is accepted unchecked: %s", tostring(result))
        return slurm.SUCCESS
    end
end

-- Each returns what slurm_job_submit or slurm_job_modify should.
gpumode.submit = accepting_on_error(submit)
gpumode.modify = accepting_on_error(modify)

return gpumode
