//! The power cap.

use super::{Order, Setting, SettingError, State, Subject};
use crate::request::Key;

const WHAT: &str = "a power cap";

pub struct PowerCap;

impl Setting for PowerCap {
    fn key(&self) -> Key {
        Key::Power
    }

    fn wish(
        &self,
        subject: &mut Subject,
        order: &Order,
        wants: &mut State,
    ) -> Result<(), SettingError> {
        let Some(cap) = order.grant.power else { return Ok(()) };
        let card = subject.gpu()?.read("power range", |device| device.power_range())?;
        let card = card.ok_or_else(|| subject.lacks(WHAT))?;
        let wanted = cap.milliwatts(card.default);
        let Some(site) = order.grant.power_watts else {
            // A site's default serves cards of every size, and must cost no user their job.
            wants.power_milliwatts = Some(wanted.max(card.least).min(card.most));
            return Ok(());
        };
        let (card_least, card_most) = (card.least.div_ceil(1000), card.most / 1000);
        let (least, most) = (site.least.max(card_least), site.most.min(card_most));
        let watts = wanted / 1000;
        if !(least..=most).contains(&watts) {
            let accepted = match least <= most {
                true => format!("gpu_power may be {least} to {most} W"),
                false => "no cap suits both".to_owned(),
            };
            return Err(SettingError::Refused(format!(
                "a power cap of {watts} W is out of range: the site allows {} to {} W, and {} \
                 takes {card_least} to {card_most} W; {accepted}",
                site.least, site.most, subject.record.uuid
            )));
        }
        wants.power_milliwatts = Some(wanted);
        Ok(())
    }

    /// Only once a job wants a cap. Until then the limit is the administrator's alone.
    fn read(&self, subject: &mut Subject, now: &mut State) -> Result<(), SettingError> {
        if subject.record.states().any(|state| state.power_milliwatts.is_some()) {
            now.power_milliwatts = Some(read(subject)?);
        }
        Ok(())
    }

    fn apply(
        &self,
        subject: &mut Subject,
        now: &mut State,
        target: &State,
    ) -> Result<(), SettingError> {
        let wanted = target.power_milliwatts.filter(|wanted| now.power_milliwatts != Some(*wanted));
        let Some(wanted) = wanted else { return Ok(()) };
        let set = subject.gpu()?.write(&watts(wanted), |device| device.set_power_limit(wanted))?;
        set.ok_or_else(|| subject.lacks(WHAT))?;
        let found = *now.power_milliwatts.insert(read(subject)?);
        if found == wanted {
            Ok(())
        } else {
            Err(subject.did_not_take(watts(wanted), watts(found)))
        }
    }
}

fn read(subject: &mut Subject) -> Result<u32, SettingError> {
    let limit = subject.gpu()?.read("power limit", |device| device.power_limit())?;
    limit.ok_or_else(|| subject.lacks(WHAT))
}

fn watts(milliwatts: u32) -> String {
    format!("{} W", f64::from(milliwatts) / 1000.0)
}
