//! The ways to name a GPU.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::vendor::{Vendor, device_file};
use crate::os::text;

/// The most GPUs that one list may name.
const LONGEST_LIST: usize = 1024;
const LONGEST_UUID: usize = 96;

#[derive(Debug, thiserror::Error)]
pub enum BadGpuName {
    #[error(
        "{} does not name a GPU; use an index, a UUID or its start, a PCI id, a device file, \
         a range or all",
        text::quoted(.0)
    )]
    Unknown(String),
    #[error("a list may name at most {LONGEST_LIST} GPUs")]
    TooMany,
}

/// The names by which records, logs and reports know one card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardId {
    pub uuid: GpuUuid,
    pub pci: Option<PciId>,
    pub minor: Option<u32>,
}

/// A whole GPU's UUID, which is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GpuUuid(String);

impl GpuUuid {
    /// The name that ROCm gives an AMD card with this id.
    pub(super) fn of_unique_id(id: u64) -> Self {
        Self(format!("GPU-{id:016x}"))
    }

    /// A name for an AMD GPU that has no id of its own. Its start tells it from the node's other GPUs.
    pub(super) fn of_address(pci: PciId, cards_id: Option<u64>) -> Self {
        let PciId { domain, bus, device, function } = pci;
        let card = cards_id.unwrap_or(0);
        Self(format!("GPU-{domain:02x}{bus:02x}{device:02x}{function:02x}-{card:016x}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn starts_with(&self, start: &Self) -> bool {
        self.0.get(..start.0.len()).is_some_and(|head| head.eq_ignore_ascii_case(&start.0))
    }

    /// The start of the UUID, which tells GPUs apart and is accepted wherever a UUID is.
    pub fn short(&self) -> &str {
        self.0.get(..12).unwrap_or(&self.0)
    }
}

impl From<GpuUuid> for CardId {
    fn from(uuid: GpuUuid) -> Self {
        Self { uuid, pci: None, minor: None }
    }
}

impl TryFrom<String> for GpuUuid {
    type Error = BadGpuName;

    fn try_from(uuid: String) -> Result<Self, BadGpuName> {
        let valid = uuid.len() <= LONGEST_UUID
            && uuid.strip_prefix("GPU-").is_some_and(|rest| text::is_word(rest, "-"));
        if valid { Ok(Self(uuid)) } else { Err(BadGpuName::Unknown(uuid)) }
    }
}

impl fmt::Display for GpuUuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A PCI address is kept as numbers, since NVML and the kernel spell it differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PciId {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciId {
    /// `location` has the bus, the device and the function in 8, 5 and 3 bits.
    pub(super) fn of_location(domain: u32, location: u16) -> Self {
        let [bus, rest] = location.to_be_bytes();
        Self { domain, bus, device: rest >> 3, function: rest & 0b111 }
    }

    pub fn with_function(self, function: u8) -> Self {
        Self { function, ..self }
    }

    /// Writes the address as dmesg and lspci do, such as `0000:3b:00.0`.
    pub fn as_in_kernel(self) -> String {
        let Self { domain, bus, device, function } = self;
        format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

impl FromStr for PciId {
    type Err = BadGpuName;

    /// Reads `[domain:]bus:device[.function]`.
    fn from_str(id: &str) -> Result<Self, BadGpuName> {
        let parse = || {
            let (address, function) = id.split_once('.').unwrap_or((id, "0"));
            let (address, device) = address.rsplit_once(':')?;
            let (domain, bus) = address.split_once(':').unwrap_or(("0", address));
            Some(Self {
                domain: u32::from_str_radix(domain, 16).ok()?,
                bus: u8::from_str_radix(bus, 16).ok()?,
                device: u8::from_str_radix(device, 16).ok()?,
                function: u8::from_str_radix(function, 16).ok()?,
            })
        };
        parse().ok_or_else(|| BadGpuName::Unknown(id.to_owned()))
    }
}

impl TryFrom<String> for PciId {
    type Error = BadGpuName;

    fn try_from(id: String) -> Result<Self, BadGpuName> {
        id.parse()
    }
}

impl From<PciId> for String {
    fn from(id: PciId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for PciId {
    /// Writes the address as NVML and nvidia-smi do.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(formatter, "{domain:08X}:{bus:02X}:{device:02X}.{function:X}")
    }
}

/// What a person or a scheduler calls a GPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuRef {
    All,
    Index(u32),
    /// The N of /dev/nvidiaN or of /dev/dri/renderDN.
    Minor(u32),
    /// A UUID, or the start of one.
    Uuid(GpuUuid),
    Pci(PciId),
    /// A part of a GPU, which has no compute mode to set.
    MigInstance(MigInstance),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MigInstance {
    /// The instance's UUID, or a stand-in where the scheduler gives none.
    pub name: String,
    /// The N of its card's /dev/nvidiaN, where the scheduler's files say.
    pub parent_minor: Option<u32>,
    /// The id of its GPU instance on that card, where those files say.
    pub gpu_instance: Option<u32>,
}

/// What the driver calls a MIG instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceIds {
    /// `None` if only the GPU instance is known, and that has several compute instances.
    pub uuid: Option<String>,
    /// The id of its GPU instance, which several compute instances may share.
    pub gpu_instance: Option<u32>,
}

impl MigInstance {
    /// Finds this instance among `all` the instances of the card with this UUID and minor number.
    pub fn among(
        &self,
        all: &[InstanceIds],
        card: &GpuUuid,
        minor: Option<u32>,
    ) -> Option<InstanceIds> {
        let name = self.name.to_ascii_lowercase();
        let is_named = |ids: &&InstanceIds| {
            let has_id = |id| {
                name.starts_with(&format!("MIG-{card}/{id}/").to_ascii_lowercase())
                    || (self.gpu_instance, self.parent_minor) == (Some(id), minor)
            };
            ids.gpu_instance.is_some_and(has_id)
        };
        let has_uuid = |ids: &&InstanceIds| {
            ids.uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&name))
        };
        match (all.iter().find(has_uuid), &Vec::from_iter(all.iter().filter(is_named))[..]) {
            (Some(ids), _) | (None, &[ids]) => Some(ids.clone()),
            (None, [first, ..]) => Some(InstanceIds { uuid: None, ..(*first).clone() }),
            (None, []) => None,
        }
    }

    /// The card, if the driver need not be asked. Before driver 470 a name was `MIG-GPU-uuid/1/0`.
    pub fn known_parent(&self) -> Option<GpuRef> {
        let in_name = || {
            let (uuid, _) = self.name.strip_prefix("MIG-")?.split_once('/')?;
            Some(GpuRef::Uuid(uuid.to_owned().try_into().ok()?))
        };
        self.parent_minor.map(GpuRef::Minor).or_else(in_name)
    }
}

impl GpuRef {
    /// Reads names separated by commas or spaces, among them ranges: `0-3`, `/dev/nvidia[0-1,4]`.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, BadGpuName> {
        let mut gpus = Vec::new();
        for name in text::split_list(list) {
            gpus.extend(Self::parse(name).ok_or_else(|| BadGpuName::Unknown(name.to_owned()))?);
            if gpus.len() > LONGEST_LIST {
                return Err(BadGpuName::TooMany);
            }
        }
        Ok(gpus)
    }

    /// The name as one word, for a log line.
    pub fn label(&self) -> String {
        match self {
            Self::All => "all".to_owned(),
            Self::Index(index) => index.to_string(),
            Self::Pci(pci) => pci.to_string(),
            name => name.to_string().replace(' ', "-"),
        }
    }

    fn parse(name: &str) -> Option<Vec<Self>> {
        let lower = name.to_ascii_lowercase();
        for vendor in Vendor::ALL {
            if let Some(minors) = name.strip_prefix(vendor.device_prefix()) {
                let bracketed = minors.strip_prefix('[').and_then(|inner| inner.strip_suffix(']'));
                let is_vendors =
                    |gpu: &Self| matches!(*gpu, Self::Minor(it) if Vendor::of_minor(it) == vendor);
                // A list that is too long gets its own error.
                return numbers(bracketed.unwrap_or(minors), Self::Minor)
                    .filter(|gpus| gpus.len() > LONGEST_LIST || gpus.iter().all(is_vendors));
            }
        }
        let one = if lower == "all" {
            Self::All
        } else if lower.starts_with("mig-") {
            Self::MigInstance(MigInstance {
                name: name.to_owned(),
                parent_minor: None,
                gpu_instance: None,
            })
        } else if let Some(rest) = lower.strip_prefix("gpu-") {
            Self::Uuid(format!("GPU-{rest}").try_into().ok()?)
        } else if let Some(id) = unique_id(&lower) {
            Self::Uuid(GpuUuid::of_unique_id(id))
        } else if name.contains(':') {
            Self::Pci(name.parse().ok()?)
        } else {
            return numbers(name, Self::Index);
        };
        Some(vec![one])
    }
}

/// A list on the command line, where an empty one is a mistake.
#[derive(Clone)]
pub struct GpuList(pub Vec<GpuRef>);

impl FromStr for GpuList {
    type Err = BadGpuName;

    fn from_str(list: &str) -> Result<Self, BadGpuName> {
        let gpus = GpuRef::parse_list(list)?;
        if gpus.is_empty() { Err(BadGpuName::Unknown(list.to_owned())) } else { Ok(Self(gpus)) }
    }
}

/// Reads an AMD card's id as sysfs has it, in 16 digits, or as rocm-smi prints it, after `0x`.
fn unique_id(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("0x").or((name.len() == 16).then_some(name))?;
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// Expands `0-2,5`, and stops as soon as the list is known to be too long.
fn numbers(ranges: &str, name: fn(u32) -> GpuRef) -> Option<Vec<GpuRef>> {
    let ranges = ranges.split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    });
    let ranges: Vec<_> = ranges.collect::<Option<_>>()?;
    Some(ranges.into_iter().flatten().take(LONGEST_LIST + 1).map(name).collect())
}

impl fmt::Display for GpuRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => formatter.write_str("all GPUs"),
            Self::Index(index) => write!(formatter, "GPU {index}"),
            Self::Minor(minor) => formatter.write_str(&device_file(*minor)),
            Self::Uuid(uuid) => uuid.fmt(formatter),
            Self::Pci(pci) => write!(formatter, "the GPU at {pci}"),
            Self::MigInstance(instance) => formatter.write_str(&text::escaped(&instance.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::GpuRef::{self, Index, Minor};

    #[test]
    fn ranges_expand_in_the_order_written() {
        let gpus = GpuRef::parse_list("3, 0-1 /dev/nvidia[5,1-2],/dev/nvidia7").unwrap();
        assert_eq!(gpus, [Index(3), Index(0), Index(1), Minor(5), Minor(1), Minor(2), Minor(7)]);
    }
}
