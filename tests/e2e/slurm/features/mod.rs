//! What a node tells Slurm of its GPUs.

mod apply;
mod printing;
mod weight;

const FACTS: &str = "gpu_model_a100,gpu_mem_80gb,gpu_cc_9.0";
const MODES: &str = "gpu_shared,gpu_exclusive,gpu_prohibited";
