//! The compute mode.

use super::{Choice, Key, Setting, SettingError, State};
use crate::gpu::{Gpu, GpuError};

pub struct ComputeMode;

impl Setting for ComputeMode {
    fn key(&self) -> Option<Key> {
        Some(Key::Mode)
    }

    fn noun(&self) -> &'static str {
        "a compute mode"
    }

    fn show(&self, state: &State) -> Option<String> {
        state.mode.map(|mode| mode.to_string())
    }

    fn describe(&self, value: &str) -> String {
        format!("in {value} mode")
    }

    fn clear(&self, state: &mut State) {
        state.mode = None;
    }

    /// Even a job that asks for nothing may find another mode than the idle one, or leave one.
    fn is_always_recorded(&self) -> bool {
        true
    }

    fn resolve(
        &self,
        _: &Gpu,
        choice: &Choice,
        wants: &mut State,
    ) -> Result<Option<String>, SettingError> {
        wants.mode = choice.mode;
        Ok(None)
    }

    fn get(&self, gpu: &Gpu, now: &mut State) -> Result<Option<()>, GpuError> {
        Ok(gpu.read("mode", |device| device.mode())?.map(|mode| now.mode = Some(mode)))
    }

    fn set(&self, gpu: &mut Gpu, target: &State) -> Result<Option<()>, GpuError> {
        target.mode.map_or(Ok(Some(())), |mode| gpu.write(&mode, |device| device.set_mode(mode)))
    }
}
