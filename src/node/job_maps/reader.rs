//! The programs that read job maps, and the files that each expects. No I/O.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::gpu::{GpuUuid, InstanceIds, Vendor};
use crate::job::JobId;
use crate::node::usage::Settings;
use crate::os::text;

pub const ALL: [&Reader; 3] = [&DCGM_EXPORTER, &JOBSTATS, &AMD_EXPORTER];

pub struct Reader {
    pub name: &'static str,
    pub key: &'static str,
    /// The reader runs only on nodes with this vendor's GPUs.
    pub vendor: Vendor,
    pub folder: fn(&Settings) -> &Option<PathBuf>,
    /// Returns `None` if the reader's name for the GPU is unknown.
    pub file_name: fn(&Tenancy) -> Option<String>,
    /// The text of one file. Its jobs come oldest first.
    text: fn(&[&Tenancy], UidOf) -> String,
    /// The file of a GPU without jobs is emptied, and not removed.
    pub keeps_empty_files: bool,
}

/// Looks up a user's uid by name.
pub type UidOf<'a> = &'a dyn Fn(&str) -> Option<u32>;

/// One job on one whole GPU, or on one MIG instance.
pub struct Tenancy {
    pub job: JobId,
    pub owner: Option<String>,
    pub uid: Option<u32>,
    pub queue: Option<String>,
    pub cluster_name: Option<String>,
    pub since: String,
    pub card: GpuUuid,
    pub nvml_index: Option<u32>,
    pub instance: Option<InstanceIds>,
}

pub struct MapFile {
    pub card: GpuUuid,
    pub text: String,
}

/// The name is DCGM's `gpu` label, and then its `GPU_I_ID`. Each line is one job. A file that
/// vanishes while dcgm-exporter lists the folder makes the whole scrape fail.
const DCGM_EXPORTER: Reader = Reader {
    name: "dcgm-exporter",
    key: "usage.dcgm_exporter_dir",
    vendor: Vendor::Nvidia,
    folder: |settings| &settings.dcgm_exporter_dir,
    file_name: |tenancy| match &tenancy.instance {
        None => Some(tenancy.nvml_index?.to_string()),
        Some(ids) => Some(format!("{}.{}", tenancy.nvml_index?, ids.gpu_instance?)),
    },
    text: |tenancies, _| {
        let lines = tenancies.iter().map(|tenancy| format!("{}\n", tenancy.job));
        text::distinct(lines).concat()
    },
    keeps_empty_files: true,
};

/// jobstats takes one job for each GPU, and the uid is optional. Of jobs that share a GPU, the newest
/// is named, since an older one may have missed its epilog.
const JOBSTATS: Reader = Reader {
    name: "jobstats",
    key: "usage.jobstats_dir",
    vendor: Vendor::Nvidia,
    folder: |settings| &settings.jobstats_dir,
    file_name: |tenancy| match &tenancy.instance {
        _ if number_of(&tenancy.job).is_empty() => None,
        None => Some(tenancy.card.to_string()),
        Some(ids) => ids.uuid.clone().filter(|uuid| is_file_name(uuid)),
    },
    text: |tenancies, uid_of| {
        let line = |Tenancy { job, owner, uid, .. }: &Tenancy| {
            let (job, uid) = (number_of(job), uid.or_else(|| uid_of(owner.as_ref()?)));
            uid.map_or_else(|| format!("{job}\n"), |uid| format!("{job} {uid}\n"))
        };
        tenancies.last().copied().map(line).unwrap_or_default()
    },
    keeps_empty_files: false,
};

/// AMD's exporter takes one job for each GPU, under the names of Slurm's variables, and numbers the
/// GPUs as amd-smi does. It takes a file's removal for the end of the job.
const AMD_EXPORTER: Reader = Reader {
    name: "amd-exporter",
    key: "usage.amd_exporter_dir",
    vendor: Vendor::Amd,
    folder: |settings| &settings.amd_exporter_dir,
    file_name: |tenancy| Some(tenancy.nvml_index?.to_string()),
    text: |tenancies, _| {
        let object = |Tenancy { job, owner, queue, cluster_name, nvml_index, .. }: &Tenancy| {
            let variables = serde_json::json!({
                "SLURM_JOB_ID": job.to_string(),
                "SLURM_JOB_USER": owner.as_deref().unwrap_or_default(),
                "SLURM_JOB_PARTITION": queue.as_deref().unwrap_or_default(),
                "SLURM_CLUSTER_NAME": cluster_name.as_deref().unwrap_or_default(),
                "CUDA_VISIBLE_DEVICES": nvml_index.unwrap_or_default().to_string(),
            });
            format!("{variables}\n")
        };
        tenancies.last().copied().map(object).unwrap_or_default()
    },
    keeps_empty_files: false,
};

/// jobstats's exporter reads the id as a number, so PBS's `7[1].head` becomes 7.
fn number_of(job: &JobId) -> String {
    job.to_string().chars().take_while(char::is_ascii_digit).collect()
}

impl Reader {
    /// The files that show `tenancies`, by name.
    pub fn files(&self, tenancies: &[Tenancy], uid_of: UidOf) -> BTreeMap<String, MapFile> {
        let mut by_name: BTreeMap<String, Vec<&Tenancy>> = BTreeMap::new();
        for tenancy in tenancies {
            if let Some(name) = (self.file_name)(tenancy) {
                by_name.entry(name).or_default().push(tenancy);
            }
        }
        let file = |(name, mut own): (String, Vec<&Tenancy>)| {
            own.sort_by_key(|tenancy| &tenancy.since);
            let card = own.last()?.card.clone();
            Some((name, MapFile { card, text: (self.text)(&own, uid_of) }))
        };
        by_name.into_iter().filter_map(file).collect()
    }
}

pub fn is_file_name(name: &str) -> bool {
    text::is_name(name, "-.")
}
