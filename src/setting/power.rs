//! The power cap.

use super::{Choice, Key, Setting, SettingError, State, Watts};
use crate::gpu::{Gpu, GpuError, GpuUuid, PowerRange};

pub struct PowerCap;

impl Setting for PowerCap {
    fn key(&self) -> Option<Key> {
        Some(Key::Power)
    }

    fn noun(&self) -> &'static str {
        "a power cap"
    }

    fn show(&self, state: &State) -> Option<String> {
        state.power_milliwatts.map(in_watts)
    }

    fn describe(&self, value: &str) -> String {
        format!("capped at {value}")
    }

    fn clear(&self, state: &mut State) {
        state.power_milliwatts = None;
    }

    fn resolve(
        &self,
        gpu: &Gpu,
        choice: &Choice,
        wants: &mut State,
    ) -> Result<Option<String>, SettingError> {
        let Some(cap) = choice.power else { return Ok(None) };
        let card = gpu.read("power range", |device| device.power_range())?;
        let card = card.ok_or_else(|| SettingError::unsupported(gpu, self.noun()))?;
        let wanted = cap.milliwatts(card.default);
        wants.power_milliwatts = Some(match choice.power_watts {
            Some(site) => check_range(wanted / 1000, site, card, &gpu.uuid).map(|()| wanted)?,
            // A site's default serves cards of every size, and must cost no user their job.
            None => wanted.max(card.least).min(card.most),
        });
        let is_persistent = gpu.read("persistence mode", |device| device.is_persistent())?;
        Ok((is_persistent == Some(false)).then(|| {
            format!("the power cap of {} may not last, since its persistence mode is off", gpu.uuid)
        }))
    }

    fn get(&self, gpu: &Gpu, now: &mut State) -> Result<Option<()>, GpuError> {
        let limit = gpu.read("power limit", |device| device.power_limit())?;
        Ok(limit.map(|limit| now.power_milliwatts = Some(limit)))
    }

    fn set(&self, gpu: &mut Gpu, target: &State) -> Result<Option<()>, GpuError> {
        let Some(limit) = target.power_milliwatts else { return Ok(Some(())) };
        gpu.write(&in_watts(limit), |device| device.set_power_limit(limit))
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

fn in_watts(milliwatts: u32) -> String {
    format!("{} W", f64::from(milliwatts) / 1000.0)
}
