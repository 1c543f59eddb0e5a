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
        let daemons = |ended| {
            let holders = subject.record.holders.iter().filter(move |holder| holder.ended == ended);
            holders.filter_map(|holder| holder.wants.mps.as_ref())
        };
        // An ended job's counts even if it is gone: another GPU's restore may have got there first.
        now.mps =
            daemons(false).find(|daemon| daemon.has_folder()).or(daemons(true).next()).cloned();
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
