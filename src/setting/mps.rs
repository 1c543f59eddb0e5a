//! A job's own MPS daemon.

use super::{Order, Setting, SettingError, State, Subject};
use crate::request::Key;

pub struct Mps;

impl Setting for Mps {
    fn key(&self) -> Key {
        Key::Mps
    }

    fn wish(
        &self,
        _: &mut Subject,
        order: &Order,
        wants: &mut State,
    ) -> Result<Option<String>, SettingError> {
        wants.mps = order.daemon.cloned();
        Ok(None)
    }

    fn read(&self, subject: &mut Subject, now: &mut State) -> Result<(), SettingError> {
        // One daemon serves several GPUs, so another's restore may have got to it first.
        now.mps = subject.record.holders.iter().find_map(|holder| {
            holder.wants.mps.clone().filter(|daemon| holder.ended || daemon.has_folder())
        });
        Ok(())
    }

    fn apply(
        &self,
        subject: &mut Subject,
        now: &mut State,
        target: &State,
    ) -> Result<(), SettingError> {
        self.restore(subject, now, target)?;
        if let Some(daemon) = &target.mps {
            // The daemon is the user's own process, so they could make this fail at will.
            let refuse = |error| SettingError::Refused(format!("cannot start MPS: {error}"));
            daemon.start(subject.deadline).map_err(refuse)?;
            now.mps = Some(daemon.clone());
        }
        Ok(())
    }

    /// Starts none: only a job's prolog does.
    fn restore(
        &self,
        subject: &mut Subject,
        now: &mut State,
        target: &State,
    ) -> Result<(), SettingError> {
        let daemons = subject.record.states().filter_map(|state| state.mps.as_ref());
        for daemon in daemons.filter(|daemon| target.mps.as_ref() != Some(daemon)) {
            daemon.stop(subject.deadline)?;
        }
        now.mps.take_if(|daemon| target.mps.as_ref() != Some(daemon));
        Ok(())
    }

    fn spans_gpus(&self) -> bool {
        true
    }
}
