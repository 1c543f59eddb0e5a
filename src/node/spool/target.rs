//! The state that follows from a GPU's record. No I/O.

use super::{Holder, Record};
use crate::gpu::Mode;
use crate::node::event::Message;
use crate::setting::{self, Key, Setting, State};

impl Record {
    /// The state the GPU should be in: the most permissive that a live holder wants, under the
    /// lowest ceiling.
    pub fn target(&self, idle_mode: Option<Mode>) -> State {
        let holders = self.counted_holders();
        let desired = holders.iter().map(|holder| self.desired(holder, idle_mode));
        let wanted = desired.reduce(State::most_permissive).unwrap_or(self.idle(idle_mode));
        State { power_milliwatts: self.power_for(&holders), ..wanted }.within(&self.baseline)
    }

    pub fn idle(&self, idle_mode: Option<Mode>) -> State {
        State::of_mode(self.pinned_mode.or(idle_mode)).or(&self.baseline)
    }

    /// The state that one of the holders wants, before any ceiling.
    pub fn desired(&self, holder: &Holder, idle_mode: Option<Mode>) -> State {
        let yielded = State::of_mode(self.is_yielding(holder).then_some(Mode::Shared));
        let own = yielded.or(&holder.wants.settings).or(&self.idle(idle_mode));
        let of_steps = holder.steps.values().map(|mode| mode.or(own.mode)).max().flatten();
        State::of_mode(holder.forced_mode.or(of_steps)).or(&own)
    }

    fn is_yielding(&self, holder: &Holder) -> bool {
        holder.yields_mode && self.counted_holders().len() > 1
    }

    /// The live holders that have a say. An observed job must not change the GPU of a job that was
    /// there before it, and a job that comes later must respect it.
    pub(super) fn counted_holders(&self) -> Vec<&Holder> {
        let mut live = Vec::from_iter(self.live_holders());
        if let Some(last) = live.iter().rposition(|holder| !holder.observes) {
            live.truncate(last + 1);
        }
        live
    }

    /// What to tell a holder, or one of its steps, whose request has given way to another's.
    pub fn overrulings(
        &self,
        own: &Holder,
        wanted: &State,
        idle_mode: Option<Mode>,
    ) -> Vec<Message> {
        let target = self.target(idle_mode);
        let notice = |setting: &dyn Setting| {
            let (wanted, has) = setting.show(wanted).zip(setting.show(&target))?;
            let why = match setting.key() {
                Some(Key::Power) => self.ceiling_in_force(own, &target),
                _ => None,
            };
            let why = why.unwrap_or_else(|| self.winner(setting, own, &target, idle_mode));
            let (uuid, state) = (&self.uuid, setting.describe(&has));
            let say = |why| format!("{uuid} is {state}, not {wanted}: {why}");
            let with_names = why.with_names.map(say);
            (wanted != has).then(|| Message { with_names, ..Message::new(say(why.text)) })
        };
        setting::ALL.into_iter().filter_map(notice).collect()
    }

    /// Says whose ceiling holds the GPU at `target`, if any does.
    fn ceiling_in_force(&self, own: &Holder, target: &State) -> Option<Message> {
        let limit = Some(target.power_milliwatts?);
        if self.ceilings.lowered_milliwatts == limit {
            return Some(Message::new("someone has lowered the card's power limit"));
        }
        if self.live_holders().any(|holder| holder.pinned_milliwatts == limit) {
            return Some(Message::new("an operator has set that ceiling"));
        }
        let is_bound =
            |other: &&Holder| other.ceiling_milliwatts == limit && !other.is_same_job(own);
        let bound = self.live_holders().find(is_bound)?;
        let say = |job: &str| format!("{job} shares it, and the site sets that job this ceiling");
        Some(Message::naming(&bound.job, "another job", say))
    }

    /// Says whose wish `target` is.
    fn winner(
        &self,
        setting: &dyn Setting,
        own: &Holder,
        target: &State,
        idle_mode: Option<Mode>,
    ) -> Message {
        let is_winner = |other: &&Holder| setting.is_same(&self.desired(other, idle_mode), target);
        let is_mode = setting.key() == Some(Key::Mode);
        match self.live_holders().find(is_winner) {
            Some(winner) if is_mode && winner.forced_mode.is_some() => {
                Message::new("an operator has set it")
            }
            Some(winner) if is_mode && self.is_yielding(winner) => {
                Message::new("another job shares it, and the site's default locks no job out")
            }
            Some(winner) if !winner.is_same_job(own) => {
                Message::naming(&winner.job, "another job", |job| {
                    format!("{job} shares it, and the most permissive request is in force")
                })
            }
            _ => Message::new(
                "another step of this job uses it, and the most permissive request is in force",
            ),
        }
    }
}
