//! The compute mode.

use super::{Order, Setting, SettingError, State, Subject};
use crate::mode::Mode;
use crate::request::Key;

const WHAT: &str = "a compute mode";

pub struct ComputeMode;

impl Setting for ComputeMode {
    fn key(&self) -> Key {
        Key::Mode
    }

    fn wish(
        &self,
        _: &mut Subject,
        order: &Order,
        wants: &mut State,
    ) -> Result<Option<String>, SettingError> {
        wants.mode = order.grant.mode;
        Ok(None)
    }

    /// Always, since even a job that asks for nothing may find or leave another mode.
    fn read(&self, subject: &mut Subject, now: &mut State) -> Result<(), SettingError> {
        now.mode = Some(read(subject)?);
        Ok(())
    }

    fn apply(
        &self,
        subject: &mut Subject,
        now: &mut State,
        target: &State,
    ) -> Result<(), SettingError> {
        let Some(mode) = target.mode.filter(|_| now.mode != target.mode) else { return Ok(()) };
        let set = subject.gpu()?.write(&mode, |device| device.set_mode(mode))?;
        set.ok_or_else(|| subject.lacks(WHAT))?;
        let found = *now.mode.insert(read(subject)?);
        if found == mode { Ok(()) } else { Err(subject.did_not_take(mode, found)) }
    }
}

fn read(subject: &mut Subject) -> Result<Mode, SettingError> {
    subject.gpu()?.read("mode", |device| device.mode())?.ok_or_else(|| subject.lacks(WHAT))
}
