//! A node's Slurm weight, one decimal digit a property. Slurm fills the lightest nodes first.

use serde::Deserialize;

use crate::gpu::GpuFacts;

/// Slurm's weights are 32 bits wide.
const MOST_PLACES: usize = 9;

/// The last compute capability of Maxwell, Pascal, Volta, Turing, Ampere, Ada, Hopper, Blackwell.
const GENERATIONS: [(u32, u32); 8] =
    [(5, 9), (6, 9), (7, 2), (7, 9), (8, 8), (8, 9), (9, 9), (12, 9)];
const GPU_GIB: [u64; 8] = [12, 16, 24, 32, 48, 80, 96, 144];
const HOST_GIB: [u64; 8] = [64, 128, 192, 256, 384, 512, 1024, 2048];

#[derive(Debug, thiserror::Error)]
#[error(
    "give 1 to {MOST_PLACES} of: C (GPU count), G (GPU generation), M (GPU memory), \
     R (the host's memory) and fixed digits, as in \"1CGM\""
)]
pub struct BadMask;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct WeightMask(String);

impl Default for WeightMask {
    fn default() -> Self {
        Self("1CGM".to_owned())
    }
}

impl TryFrom<String> for WeightMask {
    type Error = BadMask;

    fn try_from(mask: String) -> Result<Self, BadMask> {
        let mask = mask.to_ascii_uppercase();
        let is_valid = (1..=MOST_PLACES).contains(&mask.len())
            && mask.chars().all(|place| "CGMR".contains(place) || place.is_ascii_digit());
        if is_valid { Ok(Self(mask)) } else { Err(BadMask) }
    }
}

impl WeightMask {
    /// A node is as scarce as its best GPU.
    pub fn weigh(&self, gpus: &[GpuFacts]) -> u32 {
        let digit = |place: char| match place {
            'C' => gpus.len().min(9) as u32,
            'G' => grade(gpus.iter().filter_map(|gpu| gpu.compute_capability).max(), GENERATIONS),
            'M' => grade(gpus.iter().filter_map(|gpu| gpu.memory_gib).max(), GPU_GIB),
            'R' => grade(host_gib(), HOST_GIB),
            fixed => fixed.to_digit(10).unwrap_or(0),
        };
        // A node with nothing scarce gets Slurm's default weight, which is 1.
        self.0.chars().map(digit).fold(0, |weight, digit| weight * 10 + digit).max(1)
    }
}

/// A grade is 1, plus one for each step below the value. A missing value has grade 0.
fn grade<T: Ord>(value: Option<T>, steps: [T; 8]) -> u32 {
    value.map_or(0, |value| 1 + steps.iter().filter(|step| value > **step).count() as u32)
}

fn host_gib() -> Option<u64> {
    Some(nix::sys::sysinfo::sysinfo().ok()?.ram_total().div_ceil(1 << 30))
}
