//! The power cap.

use super::{Order, Setting, SettingError, State, Subject};
use crate::gpu::{GpuUuid, PowerRange};
use crate::policy::Watts;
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
    ) -> Result<Option<String>, SettingError> {
        let Some(cap) = order.grant.power else { return Ok(None) };
        let card = subject.gpu()?.read("power range", |device| device.power_range())?;
        let card = card.ok_or_else(|| subject.lacks(WHAT))?;
        let (wanted, gpu) = (cap.milliwatts(card.default), subject.gpu()?);
        wants.power_milliwatts = Some(match order.grant.power_watts {
            Some(site) => check_range(wanted / 1000, site, card, &gpu.uuid).map(|()| wanted)?,
            // A site's default serves cards of every size, and must cost no user their job.
            None => wanted.max(card.least).min(card.most),
        });
        let is_persistent = gpu.read("persistence mode", |device| device.is_persistent())?;
        Ok((is_persistent == Some(false)).then(|| {
            format!("the power cap of {} may not last, since its persistence mode is off", gpu.uuid)
        }))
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

fn check_range(
    watts: u32,
    site: Watts,
    card: PowerRange,
    gpu: &GpuUuid,
) -> Result<(), SettingError> {
    let (card_least, card_most) = (card.least.div_ceil(1000), card.most / 1000);
    let (least, most) = (site.least.max(card_least), site.most.min(card_most));
    if (least..=most).contains(&watts) {
        return Ok(());
    }
    let accepted = match least <= most {
        true => format!("gpu_power may be {least} to {most} W"),
        false => "no cap suits both".to_owned(),
    };
    Err(SettingError::Refused(format!(
        "a power cap of {watts} W is out of range: the site allows {} to {} W, and {gpu} takes \
         {card_least} to {card_most} W; {accepted}",
        site.least, site.most
    )))
}

fn read(subject: &mut Subject) -> Result<u32, SettingError> {
    let limit = subject.gpu()?.read("power limit", |device| device.power_limit())?;
    limit.ok_or_else(|| subject.lacks(WHAT))
}

fn watts(milliwatts: u32) -> String {
    format!("{} W", f64::from(milliwatts) / 1000.0)
}
