//! A simulated card's health, as NVML would report it. This file is built twice, as `model.rs` is.

use serde::{Deserialize, Serialize};

/// A value of `null` is one that the card does not support. The defaults are a healthy H100's.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    /// Left out, the driver asks for a reset after any uncorrected ECC error.
    pub recovery_action: Option<u64>,
    pub remap_pending: Option<bool>,
    pub remap_failure: Option<bool>,
    pub rows_remapped_for_uncorrected: u64,
    pub unrepairable_memory: Option<bool>,
    /// The pages retired for corrected errors, then those for uncorrected errors.
    pub retired_pages: Option<[u64; 2]>,
    pub retirement_pending: Option<bool>,
    pub sram_threshold_exceeded: Option<bool>,
    /// NVML's bits: 0x1 idle, 0x4 power cap, 0x8 any hardware slowdown, 0x40 heat, 0x80 brake.
    pub clock_reasons: Option<u64>,
    /// The time slowed by the hardware for heat, then for the brake.
    pub slowed_seconds: [u64; 2],
    /// The time slowed by the driver for the power cap, then for heat.
    pub throttled_seconds: [u64; 2],
    pub temperature: Option<u32>,
    pub slowdown_temperature: Option<u32>,
    pub pcie_width: Option<u32>,
    /// The link's present generation, then the highest that it can reach.
    pub pcie_generation: Option<[u32; 2]>,
    /// The links that are active, then all that the card has.
    pub nvlinks: Option<[u32; 2]>,
    /// The links that are not active only sleep.
    pub nvlinks_sleep: bool,
    /// The state, the status and the summary.
    pub fabric: Option<(u8, u32, u8)>,
    pub fabric_mask: u32,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            recovery_action: None,
            remap_pending: Some(false),
            remap_failure: Some(false),
            rows_remapped_for_uncorrected: 0,
            unrepairable_memory: Some(false),
            retired_pages: None,
            retirement_pending: None,
            sram_threshold_exceeded: Some(false),
            clock_reasons: Some(0x1),
            slowed_seconds: [0, 0],
            throttled_seconds: [0, 0],
            temperature: Some(34),
            slowdown_temperature: Some(89),
            pcie_width: Some(16),
            pcie_generation: Some([5, 5]),
            nvlinks: Some([18, 18]),
            nvlinks_sleep: false,
            fabric: Some((3, 0, 1)),
            fabric_mask: 0,
        }
    }
}

/// Whether a driver such as `580.65.06` is of this release or a later one.
pub fn is_at_least(driver: &str, release: [u32; 2]) -> bool {
    driver.split('.').map(|number| number.parse().unwrap_or(0)).ge(release)
}

impl Health {
    pub fn is_usual(&self) -> bool {
        *self == Self::default()
    }

    /// The value of a field, by the number that this driver gives it.
    pub fn field(
        &self,
        number: u32,
        driver: &str,
        [corrected, uncorrected]: [u64; 2],
        has_mig: bool,
    ) -> Option<u64> {
        let nanoseconds = |reason: usize| Some(self.slowed_seconds[reason] * 1_000_000_000);
        match (number, is_at_least(driver, [580, 82])) {
            (3, _) => Some(corrected),
            (4, _) => Some(uncorrected),
            (29 | 30, _) => Some(self.retired_pages?[number as usize - 29]),
            (31, _) => self.retirement_pending.map(u64::from),
            (74, _) => Some(self.throttled_seconds[0] * 1_000_000_000),
            (143, _) if !has_mig => Some(self.rows_remapped_for_uncorrected),
            (144, _) if !has_mig => self.remap_pending.map(u64::from),
            (145, _) if !has_mig => self.remap_failure.map(u64::from),
            (165, _) => Some(if self.nvlinks_sleep { 2 } else { 0 }),
            (230, _) if is_at_least(driver, [565, 57]) => {
                self.recovery_action.or(Some((uncorrected > 0).into()))
            }
            // Driver 570 has its settings for power smoothing here, and earlier drivers have nothing.
            (251..=253, _) if !is_at_least(driver, [575, 0]) => {
                is_at_least(driver, [570, 0]).then_some(1)
            }
            (251, false) | (269, true) => Some(self.throttled_seconds[1] * 1_000_000_000),
            (252, false) | (270, true) => nanoseconds(0),
            (253, false) | (271, true) => nanoseconds(1),
            _ => None,
        }
    }

    /// `None` for a link that the card does not have.
    pub fn is_nvlink_active(&self, link: u32) -> Option<bool> {
        self.nvlinks.filter(|[_, all]| link < *all).map(|[active, _]| link < active)
    }
}
