//! What a prolog notes on the spool, so that the job maps can be written without the driver.

use crate::gpu::{Gpu, GpuRef, InstanceIds, Vendor};
use crate::node::WorkerContext;
use crate::node::event::Event;

impl WorkerContext<'_> {
    pub(in crate::node) fn index_for_job_maps(&self, gpu: &Gpu) -> Option<u32> {
        let (reader, folder) = match gpu.vendor() {
            Vendor::Nvidia => ("dcgm-exporter", &self.usage_settings().dcgm_exporter_dir),
            Vendor::Amd => ("AMD's exporter", &self.usage_settings().amd_exporter_dir),
        };
        folder.as_ref()?;
        let index = self.inventory.index_on_node(gpu);
        if index.is_none() {
            let uuid = &gpu.uuid;
            let remark = format!("{reader} is not told of this job: {uuid} has no known index");
            self.send(Event::for_admin(remark));
        }
        index
    }

    /// Returns the instances of `parent` that are among the job's `names`, or all if the job has the
    /// whole card.
    pub(in crate::node) fn instances_for_job_maps(
        &self,
        parent: &Gpu,
        names: &[&GpuRef],
        is_whole: bool,
    ) -> Vec<InstanceIds> {
        if !self.usage_settings().has_job_maps() {
            return Vec::new();
        }
        let all = parent.read_if_possible(|device| device.mig_instance_ids()).unwrap_or_default();
        if is_whole {
            return all;
        }
        let own = Vec::from_iter(names.iter().filter_map(|name| match name {
            GpuRef::MigInstance(instance) => instance.among(&all, &parent.uuid, parent.minor),
            _ => None,
        }));
        if own.is_empty() {
            let uuid = &parent.uuid;
            let remark = format!("no job map names this job: its instances on {uuid} are unknown");
            self.send(Event::for_admin(remark));
        }
        own
    }
}
