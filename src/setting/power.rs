//! The power cap.

use super::{Cap, CapRange, Choice, FromRule, Key, Setting, SettingError, State};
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
        if choice.power.is_none() && choice.max_power.is_empty() {
            return Ok(None);
        }
        if let Some(cap) = choice.power {
            let card = range_of(gpu)?;
            wants.power_milliwatts = Some(match &choice.power_watts {
                Some(site) => check_request(cap, site, &choice.max_power, card, &gpu.uuid)?,
                None => fit(cap, card),
            });
        }
        Ok(warning_of_lapse(gpu)?)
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

/// The lowest of a job's ceilings on this card, in milliwatts, and a warning if the card cannot go so low.
pub fn ceiling(gpu: &Gpu, choice: &Choice) -> Result<Option<(u32, Option<String>)>, SettingError> {
    if choice.max_power.is_empty() {
        return Ok(None);
    }
    let card = range_of(gpu)?;
    Ok(lowest(&choice.max_power, card).map(|FromRule { value, rule }| {
        let warning = (value.milliwatts(card.default) < card.least).then(|| {
            let (ceiling, least) = (value.in_words(), in_watts(card.least));
            format!("{} takes no less than {least}, so it is above the max_power of {ceiling} under {rule}", gpu.uuid)
        });
        (fit(*value, card), warning)
    }))
}

/// An operator's ceiling on this card, in milliwatts. An operator must know if it cannot hold.
pub fn pinned_ceiling(gpu: &Gpu, cap: Cap) -> Result<u32, SettingError> {
    let card = range_of(gpu)?;
    match cap.milliwatts(card.default) {
        wanted if wanted < card.least => Err(SettingError::Refused(format!(
            "{} takes no less than {}, so a ceiling of {} cannot hold",
            gpu.uuid,
            in_watts(card.least),
            in_watts(wanted)
        ))),
        wanted => Ok(wanted.min(card.most)),
    }
}

pub fn warning_of_lapse(gpu: &Gpu) -> Result<Option<String>, GpuError> {
    let is_persistent = gpu.read("persistence mode", |device| device.is_persistent())?;
    Ok((is_persistent == Some(false)).then(|| {
        format!("the power cap of {} may not last, since its persistence mode is off", gpu.uuid)
    }))
}

fn range_of(gpu: &Gpu) -> Result<PowerRange, SettingError> {
    let card = gpu.read("power range", |device| device.power_range())?;
    card.ok_or_else(|| SettingError::unsupported(gpu, PowerCap.noun()))
}

/// A site's default or ceiling serves cards of every size, and must cost no user their job.
fn fit(cap: Cap, card: PowerRange) -> u32 {
    cap.milliwatts(card.default).max(card.least).min(card.most)
}

fn lowest(ceilings: &[FromRule<Cap>], card: PowerRange) -> Option<&FromRule<Cap>> {
    ceilings.iter().min_by_key(|ceiling| ceiling.value.milliwatts(card.default))
}

/// Returns a user's cap in milliwatts, if the site's range, its ceilings and the card all allow it.
fn check_request(
    cap: Cap,
    site: &FromRule<CapRange>,
    ceilings: &[FromRule<Cap>],
    card: PowerRange,
    gpu: &GpuUuid,
) -> Result<u32, SettingError> {
    let on_card = |cap: Cap| cap.milliwatts(card.default) / 1000;
    let (watts, ceiling) = (on_card(cap), lowest(ceilings, card));
    let (card_least, card_most) = (card.least.div_ceil(1000), card.most / 1000);
    let least = on_card(site.value.least).max(card_least);
    let most = on_card(site.value.most).min(card_most);
    let most = ceiling.map_or(most, |ceiling| most.min(on_card(ceiling.value)));
    if (least..=most).contains(&watts) {
        return Ok(cap.milliwatts(card.default));
    }
    let accepted = match least <= most {
        true => format!("gpu_power may be {least} to {most} W"),
        false => "no cap suits both".to_owned(),
    };
    let ceiling = ceiling.map(FromRule::as_ceiling).unwrap_or_default();
    Err(SettingError::Refused(format!(
        "a power cap of {watts} W is out of range: the site allows {} under {}{ceiling}, and {gpu} \
         takes {card_least} to {card_most} W; {accepted}",
        site.value, site.rule
    )))
}

impl FromRule<Cap> {
    /// The words that follow an allowed range in a refusal.
    pub fn as_ceiling(&self) -> String {
        format!(", with a max_power of {} under {}", self.value.in_words(), self.rule)
    }
}

pub fn in_watts(milliwatts: u32) -> String {
    format!("{} W", f64::from(milliwatts) / 1000.0)
}
