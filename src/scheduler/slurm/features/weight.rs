//! A node's Slurm weight, one decimal digit a property. Slurm fills the lightest nodes first.

use serde::Deserialize;

use crate::gpu::GpuFacts;

/// Slurm's weights are 32 bits wide.
const MOST_PLACES: usize = 9;

// A digit is 1, and one more for each of these steps that the node is above.
/// The last of Maxwell, Pascal, Volta, Turing, Ampere, Ada, Hopper and Blackwell.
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
pub struct WeightMask(Vec<Place>);

#[derive(Clone, Copy, Debug)]
enum Place {
    Fixed(u32),
    Count,
    Generation,
    GpuMemory,
    HostMemory,
}

impl Default for WeightMask {
    fn default() -> Self {
        Self(vec![Place::Fixed(1), Place::Count, Place::Generation, Place::GpuMemory])
    }
}

impl TryFrom<String> for WeightMask {
    type Error = BadMask;

    fn try_from(mask: String) -> Result<Self, BadMask> {
        if !(1..=MOST_PLACES).contains(&mask.len()) {
            return Err(BadMask);
        }
        let place = |letter: char| match letter.to_ascii_uppercase() {
            'C' => Ok(Place::Count),
            'G' => Ok(Place::Generation),
            'M' => Ok(Place::GpuMemory),
            'R' => Ok(Place::HostMemory),
            digit => digit.to_digit(10).map(Place::Fixed).ok_or(BadMask),
        };
        mask.chars().map(place).collect::<Result<_, _>>().map(Self)
    }
}

impl WeightMask {
    /// A node is as scarce as its best GPU.
    pub fn weigh(&self, gpus: &[GpuFacts]) -> u32 {
        let digit = |place: &Place| match *place {
            Place::Fixed(digit) => digit,
            Place::Count => gpus.len().min(9) as u32,
            Place::Generation => {
                grade(gpus.iter().filter_map(|gpu| gpu.compute_capability).max(), GENERATIONS)
            }
            Place::GpuMemory => grade(gpus.iter().filter_map(|gpu| gpu.memory_gib).max(), GPU_GIB),
            Place::HostMemory => grade(host_gib(), HOST_GIB),
        };
        // 1 is what Slurm gives a node by default, so a node with nothing scarce matches those.
        self.0.iter().map(digit).fold(0, |weight, digit| weight * 10 + digit).max(1)
    }
}

/// 0 for what the node does not have.
fn grade<T: Ord>(value: Option<T>, steps: [T; 8]) -> u32 {
    value.map_or(0, |value| 1 + steps.iter().filter(|step| value > **step).count() as u32)
}

fn host_gib() -> Option<u64> {
    Some(nix::sys::sysinfo::sysinfo().ok()?.ram_total().div_ceil(1 << 30))
}
