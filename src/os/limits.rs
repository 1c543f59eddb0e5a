//! Resource limits. Under Grid Engine a job's own limits bind the root hook too.

use std::sync::OnceLock;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, rlim_t, setrlimit};

/// Each limit that could break a run, with a value that is enough and Grid Engine's name for it.
const NEEDED: [(Resource, rlim_t, &str); 6] = [
    (Resource::RLIMIT_AS, RLIM_INFINITY, "h_vmem"),
    (Resource::RLIMIT_DATA, RLIM_INFINITY, "h_data"),
    (Resource::RLIMIT_FSIZE, RLIM_INFINITY, "h_fsize"),
    (Resource::RLIMIT_CPU, RLIM_INFINITY, "h_cpu"),
    (Resource::RLIMIT_STACK, 8 << 20, "h_stack"),
    (Resource::RLIMIT_NOFILE, 1024, "h_descriptors"),
];

/// With less memory than this, qstat or the driver's library may crash as it loads.
const LEAST_MEMORY: rlim_t = 128 << 20;

/// A resource, with its soft and its hard limit.
pub type Limit = (Resource, rlim_t, rlim_t);

/// The limits that [`lift`] raises, as they were when this process or its launcher started.
pub fn as_given() -> Vec<Limit> {
    static GIVEN: OnceLock<Vec<Limit>> = OnceLock::new();
    let read = |resource| {
        let (soft, hard) = getrlimit(resource).ok()?;
        let earlier = before_launcher().filter(|_| resource == Resource::RLIMIT_AS);
        let (most_soft, most_hard) = earlier.unwrap_or((soft, hard));
        Some((resource, soft.min(most_soft).min(most_hard), hard.min(most_hard)))
    };
    GIVEN.get_or_init(|| NEEDED.iter().filter_map(|needed| read(needed.0)).collect()).clone()
}

/// The limits on the address space that Grid Engine's launcher has lifted. Without the launcher a user
/// can set this variable, so it may only lower a limit.
fn before_launcher() -> Option<(rlim_t, rlim_t)> {
    let text = std::env::var("GPUMODE_VMEM").ok()?;
    let (soft, hard) = text.split_once(',')?;
    Some((rlim_t::from_str_radix(soft, 16).ok()?, rlim_t::from_str_radix(hard, 16).ok()?))
}

/// Raises each limit as far as this process may. Passing a hard limit takes CAP_SYS_RESOURCE.
pub fn lift() {
    // The first call notes the limits.
    as_given();
    // A program that the job's limits crash must not leave root's core file behind.
    let _ = getrlimit(Resource::RLIMIT_CORE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_CORE, 0, hard));
    for (resource, enough, _) in NEEDED {
        if let Ok((soft, hard)) = getrlimit(resource)
            && soft < enough
        {
            let _ = setrlimit(resource, enough, hard.max(enough))
                .or_else(|_| setrlimit(resource, hard, hard));
        }
    }
}

pub fn allow_all_open_files() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

/// The names of the limits that could not be lifted.
pub fn still_binding() -> Vec<&'static str> {
    let binding = NEEDED.into_iter().filter(|(resource, enough, _)| is_below(*resource, *enough));
    binding.map(|(.., name)| name).collect()
}

/// Whether a limit that could not be lifted leaves too little memory to use a GPU at all.
pub fn is_memory_scarce() -> bool {
    is_below(Resource::RLIMIT_AS, LEAST_MEMORY) || is_below(Resource::RLIMIT_DATA, LEAST_MEMORY)
}

fn is_below(resource: Resource, enough: rlim_t) -> bool {
    getrlimit(resource).is_ok_and(|(soft, _)| soft < enough)
}
