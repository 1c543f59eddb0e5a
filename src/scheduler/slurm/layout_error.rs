//! Why Slurm's GPU numbers cannot be turned into cards.

use super::conf_file::ConfError;
use crate::gpu::GpuError;
use crate::os::text;
use crate::scheduler::SchedulerError;
use crate::scheduler::numbering::NumberingError;

const REMEDY: &str = "list the cards by PCI id or UUID in slurm.gpu_order";

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("{0} is not set")]
    Unset(&'static str),
    #[error("SLURM_JOB_GPUS={} is not a list of numbers", text::quoted(.0))]
    NotNumbers(String),
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("Slurm gave it GPU {position}, but {list} gives this node only {known}")]
    Beyond { position: u32, list: &'static str, known: usize },
    #[error("gres.conf names {}, which is no /dev/nvidiaN; {REMEDY}", text::quoted(.0))]
    UnknownDevice(String),
    #[error(
        "the GPUs that answer are not those that Slurm was configured with; check nvidia-smi, \
         and restart slurmd if they have changed, or {REMEDY}"
    )]
    Changed,
    #[error(
        "the GPUs that answer are not those that Slurm was configured with: there are {found} of \
         {counted}; check nvidia-smi"
    )]
    TooFew { found: usize, counted: usize },
    #[error(
        "gres.conf has several types of GPU, and slurm.conf has no Gres= for this node that orders \
         them; {REMEDY}"
    )]
    NoTypeOrder,
    #[error(
        "AutoDetect=full numbers these cards differently with NVML and without, and nothing shows \
         which slurmd used; write AutoDetect=nvml or nvidia, or {REMEDY}"
    )]
    TwoPlugins,
    #[error(transparent)]
    Numbering(#[from] NumberingError),
    #[error(
        "gres.conf's order differs from AutoDetect's, and nothing shows which slurmd follows; {REMEDY}"
    )]
    TwoOrders,
    #[error(transparent)]
    Amd(#[from] AmdError),
}

#[derive(Debug, thiserror::Error)]
pub enum AmdError {
    #[error("{}; {}", .0.problem(), .0.remedy())]
    Order(OrderDoubt),
    #[error("gres.conf gives this node a GPU that is no file in /dev/dri; {REMEDY}")]
    UnknownDevice,
    #[error(
        "the GPUs that answer are not those that Slurm was configured with: there are {found} of \
         {counted}; check amd-smi and dmesg"
    )]
    TooFew { found: usize, counted: usize },
}

impl LayoutError {
    /// Whether the hardware or the driver is the cause.
    pub fn is_fault(&self) -> bool {
        match self {
            Self::Numbering(error) => error.is_fault(),
            error => matches!(
                error,
                Self::Gpu(_) | Self::TooFew { .. } | Self::Amd(AmdError::TooFew { .. })
            ),
        }
    }
}

impl From<LayoutError> for SchedulerError {
    fn from(error: LayoutError) -> Self {
        if error.is_fault() { Self::Fault(error.into()) } else { Self::UnknownGpus(error.into()) }
    }
}

/// Each has the value of `File=` under which Slurm and ROCm agree.
#[derive(Debug)]
pub enum OrderDoubt {
    OtherCard(String),
    TwoLists(String),
}

impl OrderDoubt {
    pub fn problem(&self) -> &'static str {
        match self {
            Self::OtherCard(_) => {
                "ROCm numbers the cards otherwise than Slurm, so a job may run on another card \
                 than Slurm gave it"
            }
            Self::TwoLists(_) => "nothing shows in which order slurmd has listed these cards",
        }
    }

    pub fn remedy(&self) -> String {
        let (Self::OtherCard(files) | Self::TwoLists(files)) = self;
        let by_files = format!("write AutoDetect=off and File={files} in gres.conf");
        match self {
            Self::OtherCard(_) => format!(
                "set ConstrainDevices=yes in cgroup.conf with TaskPlugin=task/cgroup, or {by_files}"
            ),
            Self::TwoLists(_) => by_files,
        }
    }
}

impl From<OrderDoubt> for LayoutError {
    fn from(doubt: OrderDoubt) -> Self {
        AmdError::Order(doubt).into()
    }
}
