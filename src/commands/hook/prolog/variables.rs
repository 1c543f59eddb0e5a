//! Sets variables for the job, under a scheduler that lets a prolog do so.

use super::Prolog;
use super::cards::Cards;
use crate::gpu::GpuUuid;
use crate::node::event::Event;
use crate::node::mps::{DEFAULT_PIPE_FOLDER, PIPE_VARIABLE, Plan, folder};
use crate::scheduler::SchedulerError;

impl Prolog<'_> {
    /// A job that was submitted from an MPS job may have its parent's pipe folder, and would then
    /// compute on the parent's GPUs. A prolog cannot unset a variable, but CUDA's default is as good.
    pub(super) fn reset_inherited_pipe(&self) {
        let pipe = self.adapter.job_variable(PIPE_VARIABLE);
        if pipe.is_some_and(|pipe| folder::is_pipe_folder(pipe.as_ref()))
            && !self.node.dry_run
            && let Err(error) = self.adapter.export(PIPE_VARIABLE, DEFAULT_PIPE_FOLDER)
        {
            self.send(Event::for_user(format!(
                "this job keeps another job's {PIPE_VARIABLE}, so unset it: {error}"
            )));
        }
    }

    /// Names the GPUs by UUID, because an MPS client numbers only the GPUs of its daemon.
    pub(super) fn export(
        &self,
        cards: &Cards,
        daemon: Option<&Plan>,
    ) -> Result<(), SchedulerError> {
        if self.node.dry_run {
            return Ok(());
        }
        let uuids = [cards.whole.uuids(), cards.whole.in_mig_mode.clone()].concat();
        let instances = cards.instances.iter().map(ToString::to_string);
        let name = |uuid: &GpuUuid| {
            let gpu = cards.whole.gpus.iter().map(|(gpu, _)| gpu).find(|gpu| gpu.uuid == *uuid);
            let own = gpu.and_then(|gpu| gpu.read_if_possible(|device| device.runtime_name()));
            own.unwrap_or_else(|| uuid.to_string())
        };
        let names = Vec::from_iter(uuids.iter().map(name).chain(instances));
        self.adapter.export(self.node.inventory.vendor().visible_variable(), &names.join(","))?;
        self.send(Event::Exported);
        match daemon.filter(|_| !self.node.config.observe) {
            Some(Plan { daemon, .. }) => {
                self.adapter.export(PIPE_VARIABLE, &daemon.pipe_folder().to_string_lossy())
            }
            None => Ok(()),
        }
    }
}
