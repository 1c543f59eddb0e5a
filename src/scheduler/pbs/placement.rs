//! Where PBS has put a job's chunks, as the mom hook passes it on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::select;
use crate::job::request::Source;
use crate::os::host::is_same_host;
use crate::os::text::split_unquoted;

/// The job's attributes, as text. They come on standard input, since a large job's would not fit
/// in an argument. Hooks and binaries are upgraded apart, so every newer field is optional, and
/// an unknown one is ignored.
#[derive(Deserialize)]
pub struct Placement {
    /// `pbs.get_local_nodename()`
    host: String,
    /// `2:ngpus=1:gpu_mode=shared+1:ncpus=4`
    schedselect: String,
    /// `(a[0]:ngpus=1+a[1]:ngpus=1)+(b:ncpus=4)`
    exec_vnode: String,
    /// `a:15002/0+b:15002/0*4`
    exec_host2: String,
    /// The `gpu_id` of each of this host's vnodes that has one.
    #[serde(default)]
    pub gpu_ids: BTreeMap<String, String>,
    /// The server counts a job's runs in `run_version`. Users can preset `run_count`.
    pub run_version: Option<u64>,
    /// The job's `Account_Name`, or else its `project`.
    pub account: Option<String>,
    /// The job's resources that limit each of its processes, such as `pvmem`.
    #[serde(default)]
    pub limits: BTreeMap<String, String>,
    /// The job has run before this event: it has been suspended, or is about to resume.
    #[serde(default)]
    pub has_begun: bool,
    /// For a suspended job, a path that the mom keeps for as long as it has the job.
    pub job_file: Option<PathBuf>,
    /// At `execjob_epilogue`, where the mom keeps the job's standard output and error.
    pub stdout_file: Option<PathBuf>,
    pub stderr_file: Option<PathBuf>,
}

/// A chunk's share of one vnode's GPUs.
pub struct LocalGpus<'a> {
    /// The position of the chunk among the job's chunks.
    chunk: usize,
    pub vnode: &'a str,
    pub count: usize,
}

impl Placement {
    /// `None` if this host goes by a name that the job's attributes do not have.
    pub fn local_gpus(&self) -> Option<Vec<LocalGpus<'_>>> {
        let mut moms = self.exec_host2.split('+').filter_map(|item| item.split([':', '/']).next());
        let is_here = |name: &str| is_same_host(name, &self.host);
        let mut found = Vec::new();
        for (chunk, vnodes) in self.chunks().enumerate() {
            let is_own_mom = moms.next().is_some_and(is_here);
            for share in vnodes.split('+') {
                let vnode = share.split(':').next().unwrap_or(share);
                // A mom may be known to the server by another interface's name.
                if is_own_mom || vnode.split('[').next().is_some_and(is_here) {
                    found.push(LocalGpus { chunk, vnode, count: select::gpu_count(share) });
                }
            }
        }
        (!found.is_empty()).then(|| found.into_iter().filter(|share| share.count > 0).collect())
    }

    /// What the chunks with GPUs on this host ask for.
    pub fn local_requests(&self) -> Vec<Source> {
        let chunks = self.chunks().count();
        let terms = split_unquoted(&self.schedselect, '+');
        // Each term stands for as many chunks as it says, in exec_vnode's order.
        let repeats =
            |term: &str| term.split(':').next().and_then(|count| count.parse().ok()).unwrap_or(1);
        let repeated = terms.iter().flat_map(|term| std::iter::repeat_n(*term, repeats(term)));
        let expanded: Vec<&str> = repeated.take(chunks + 1).collect();
        let local: Vec<&str> = match self.local_gpus() {
            Some(shares) if expanded.len() == chunks => {
                shares.iter().map(|share| expanded[share.chunk]).collect()
            }
            // Any term may be this host's, so all terms must agree.
            _ => terms,
        };
        select::requests(&local)
    }

    fn chunks(&self) -> impl Iterator<Item = &str> {
        self.exec_vnode.split_terminator(')').map(|chunk| chunk.trim_start_matches(['+', '(']))
    }
}
