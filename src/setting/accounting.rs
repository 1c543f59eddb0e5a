//! The driver's accounting mode, which keeps a record of each process. Only the site asks for it.

use super::{Choice, Key, Setting, SettingError, State};
use crate::gpu::{Gpu, GpuError};

pub struct Accounting;

impl Setting for Accounting {
    fn key(&self) -> Option<Key> {
        None
    }

    fn noun(&self) -> &'static str {
        "accounting mode"
    }

    fn show(&self, state: &State) -> Option<String> {
        state.accounting.map(in_words)
    }

    fn describe(&self, value: &str) -> String {
        format!("running with {value}")
    }

    fn clear(&self, state: &mut State) {
        state.accounting = None;
    }

    /// Without persistence mode, the driver would forget the setting as soon as the hook ends.
    fn resolve(
        &self,
        gpu: &Gpu,
        choice: &Choice,
        wants: &mut State,
    ) -> Result<Option<String>, SettingError> {
        let can_last = || gpu.read_if_possible(|device| device.is_persistent()) != Some(false);
        wants.accounting = (choice.accounting && can_last()).then_some(true);
        Ok(None)
    }

    /// Counting never fails a job, so any error counts as a lack.
    fn get(&self, gpu: &Gpu, now: &mut State) -> Result<Option<()>, GpuError> {
        let is_on = gpu.read_if_possible(|device| device.is_accounting());
        Ok(is_on.map(|is_on| now.accounting = Some(is_on)))
    }

    fn set(&self, gpu: &mut Gpu, target: &State) -> Result<Option<()>, GpuError> {
        let Some(is_on) = target.accounting else { return Ok(Some(())) };
        if is_on {
            gpu.note_that_accounting_was_off();
        } else {
            // Turning accounting off erases the records, so the open GPU keeps a copy.
            let _ = gpu.process_accounts();
        }
        gpu.write(&in_words(is_on), |device| device.set_accounting(is_on))
    }
}

fn in_words(is_on: bool) -> String {
    format!("accounting {}", if is_on { "on" } else { "off" })
}
