//! What a node tells its scheduler.

mod apply;
mod load_sensor;
mod printing;
mod weight;

const FACTS: &str = "gpu_model_a100,gpu_mem_80gb,gpu_cc_9.0";
const MODES: &str = "gpu_shared,gpu_exclusive,gpu_prohibited";
