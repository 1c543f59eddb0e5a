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
}

impl LayoutError {
    /// Whether the hardware or the driver is the cause.
    pub fn is_fault(&self) -> bool {
        match self {
            Self::Numbering(error) => error.is_fault(),
            error => matches!(error, Self::Gpu(_) | Self::TooFew { .. }),
        }
    }
}

impl From<LayoutError> for SchedulerError {
    fn from(error: LayoutError) -> Self {
        if error.is_fault() { Self::Fault(error.into()) } else { Self::UnknownGpus(error.into()) }
    }
}
