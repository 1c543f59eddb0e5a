//! Tells a job of a state that it has not asked for, and that will hinder it.

use super::WorkerContext;
use super::event::Event;
use super::spool::{Holder, LeftLow, Record};
use crate::gpu::{Gpu, Mode};
use crate::job::request::Request;
use crate::setting::power::in_watts;
use crate::setting::{Key, State};

impl WorkerContext<'_> {
    /// The card's limit, if gpumode has no say in it. `record` has the job that is starting.
    pub(super) fn limit_to_watch(&self, gpu: &Gpu, record: &Record) -> Option<u32> {
        let is_unrecorded = record.baseline.power_milliwatts.is_none();
        is_unrecorded.then(|| gpu.read_if_possible(|device| device.power_limit()))?
    }

    /// `own` is the job that has just been given the GPU, which is now in the state `now`.
    pub(super) fn tell_of_surprises(
        &self,
        record: &Record,
        own: &Holder,
        request: &Request,
        now: &State,
    ) {
        let (uuid, tell) =
            (&record.uuid, |text| self.send_about(record.card(), Event::for_user(text)));
        if now.mode == Some(Mode::Prohibited) && !request.has(Key::Mode) {
            let why = match (own.wants.settings.mode, record.pinned_mode, self.config.idle_mode) {
                (Some(_), ..) => "that is the site's default for this job",
                (None, Some(_), _) => "an operator has pinned that mode",
                (None, None, Some(_)) => "that is the site's mode for idle GPUs",
                (None, None, None) => "it was so before this job",
            };
            tell(format!(
                "no program can use {uuid}, which is in prohibited mode since {why}; ask for another \
                 gpu_mode, such as gpu_mode=exclusive"
            ));
        }
        let lowered =
            record.ceilings.lowered_milliwatts.filter(|it| Some(*it) == now.power_milliwatts);
        if let Some(limit) = lowered.filter(|_| own.wants.settings.power_milliwatts.is_none()) {
            tell(format!(
                "{uuid} is capped at {}: someone has lowered the card's power limit",
                in_watts(limit)
            ));
        }
        let Some(idle_limit) = record.baseline.power_milliwatts.or(own.found_milliwatts) else {
            return;
        };
        match self.spool.left_low(uuid, &record.boot_id, idle_limit) {
            Some(low) if !request.has(Key::Power) => {
                tell(format!("{uuid} {low}, which may slow this job down"))
            }
            Some(_) => {}
            None => drop((!self.dry_run).then(|| self.spool.store_left_low(uuid, None))),
        }
    }

    /// `own` is the job that has just ended, as `record` had it then.
    pub(super) fn look_back_at_limit(&self, gpu: &Gpu, record: &Record, own: &Holder) {
        let uuid = &record.uuid;
        if let Some(limit) = own.forced_milliwatts {
            let notice =
                format!("an operator capped {uuid} at {} during this job", in_watts(limit));
            self.send_about(record.card(), Event::for_user(notice));
        }
        let Some(found) = own.found_milliwatts else { return };
        let Some(milliwatts) = self.limit_to_watch(gpu, record).filter(|now| *now < found) else {
            return;
        };
        let earlier = self.spool.left_low(uuid, &record.boot_id, found);
        let before_milliwatts = earlier.map_or(found, |low| low.before_milliwatts);
        let low = LeftLow { boot_id: record.boot_id.clone(), before_milliwatts, milliwatts };
        let remark = format!(
            "the power limit of {uuid} went down to {} under this job",
            in_watts(milliwatts)
        );
        self.send_about(record.card(), Event::for_user(remark));
        let stored = (!self.dry_run).then(|| self.spool.store_left_low(uuid, Some(&low)));
        stored
            .and_then(Result::err)
            .into_iter()
            .for_each(|error| self.send(Event::for_admin(error)));
    }
}
