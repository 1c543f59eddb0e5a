//! What slurm.conf and gres.conf say about one node's GPUs.

use std::path::Path;

use super::conf_file::{ConfError, Line, MOST_GPUS, Mistake, Reader, starts_with_key};
use crate::os::hostlist::Hostlist;

/// The resources through which Slurm gives one GPU to several jobs.
const SHARED: [&str; 2] = ["shard", "mps"];
const OTHER_VENDORS: [&str; 5] = ["/dev/dri/", "/dev/kfd", "/dev/accel", "/dev/neuron", "/dev/hl"];

/// One of the node's GPUs, as far as the files describe it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Slurm's `Type`, in lower case.
    pub kind: Option<String>,
    /// AutoDetect fills in a missing device.
    pub device: Option<Device>,
}

/// An `Unknown` device may be NVIDIA's, but nothing says which card the device is.
#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    Whole {
        minor: u32,
    },
    MigInstance {
        parent: Option<u32>,
        gpu_instance: Option<u32>,
    },
    /// These files are not NVIDIA's.
    OtherVendor(Vec<String>),
    Unknown(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AutoDetect {
    #[default]
    Off,
    Nvml,
    /// This plugin reads /proc, and so knows neither NVML's order nor MIG.
    Nvidia,
    /// slurmd uses NVML if it can, and otherwise reads /proc.
    Full,
    Rsmi,
    OtherVendor,
}

pub struct NodeGres {
    pub autodetect: AutoDetect,
    /// The entries are in slurmd's order before AutoDetect sorts them.
    pub entries: Vec<Entry>,
    /// Some GPU's line has `Flags`, which choose the variables that hooks get.
    pub has_flags: bool,
    pub has_types: bool,
    pub shares: bool,
    /// gres.conf has several types, and the `Gres=` that orders them is not in slurm.conf.
    pub lacks_type_order: bool,
}

/// The node's `Gres=` in slurm.conf.
#[derive(Default)]
pub struct Declared {
    /// Each type of GPU with its count, in the order written. A dynamic node has none.
    gpus: Vec<(Option<String>, usize)>,
    pub shares: bool,
}

/// The node's lines in gres.conf.
#[derive(Default)]
pub struct Described {
    own_autodetect: Option<AutoDetect>,
    common_autodetect: AutoDetect,
    gpus: Vec<Entry>,
    has_flags: bool,
    pub shares: bool,
}

impl Declared {
    pub fn read(reader: &Reader, slurm_conf: &Path, node: &str) -> Result<Self, ConfError> {
        let mut declared = None;
        let mut inherited = String::new();
        let mut cluster_has_shares = false;
        let is_wanted = |text: &str| {
            let applies =
                |names: &str| names.eq_ignore_ascii_case("DEFAULT") || includes(names, node);
            node_names(text).is_some_and(applies) || starts_with_key(text, "GresTypes")
        };
        reader.read(slurm_conf, &is_wanted, |line| {
            let gres = line.get("Gres").unwrap_or(&inherited).to_lowercase();
            match (line.get("NodeName"), line.get("GresTypes")) {
                (Some(names), _) if names.eq_ignore_ascii_case("DEFAULT") => inherited = gres,
                (Some(_), _) => declared = Some(Self::parse(&gres)?),
                (None, types) => {
                    let types = types.unwrap_or_default().to_lowercase();
                    cluster_has_shares = types.split(',').any(|name| SHARED.contains(&name));
                }
            }
            Ok(())
        })?;
        // A dynamic node's `Gres=` is on slurmd's command line, and may have shards too.
        Ok(declared.unwrap_or(Self { gpus: Vec::new(), shares: cluster_has_shares }))
    }

    /// Reads `name[:type][:no_consume][:count],...`.
    pub fn parse(gres: &str) -> Result<Self, Mistake> {
        let mut declared = Self::default();
        for item in gres.split(',') {
            let without_sockets = item.split('(').next().unwrap_or(item);
            let mut fields: Vec<&str> =
                without_sockets.split(':').filter(|field| *field != "no_consume").collect();
            declared.shares |= fields.first().is_some_and(|name| SHARED.contains(name));
            if fields.first() != Some(&"gpu") {
                continue;
            }
            let count = fields.pop_if(|last| last.starts_with(|c: char| c.is_ascii_digit()));
            let count = count.map_or(Ok(1), parse_count)?;
            let kind = fields.get(1).map(ToString::to_string);
            match declared.gpus.iter_mut().find(|(other, _)| *other == kind) {
                Some((_, total)) => *total += count,
                None => declared.gpus.push((kind, count)),
            }
            if declared.count() > MOST_GPUS {
                return Err(Mistake::TooManyGpus);
            }
        }
        Ok(declared)
    }

    pub fn has_types(&self) -> bool {
        self.gpus.len() > 1
    }

    /// Returns how many GPUs and MIG instances slurmd has, or 0 if slurm.conf does not say.
    pub fn count(&self) -> usize {
        self.gpus.iter().map(|(_, count)| count).sum()
    }
}

impl Described {
    pub fn read(reader: &Reader, node: &str) -> Result<Self, ConfError> {
        let mut described = Self::default();
        let is_wanted = |text: &str| node_names(text).is_none_or(|names| includes(names, node));
        let path = reader.folder.join("gres.conf");
        reader.read(&path, &is_wanted, |line| described.take(line, node))?;
        Ok(described)
    }

    /// What slurmd assumes for a dynamic node without a gres.conf.
    pub fn detecting_all() -> Self {
        Self { common_autodetect: AutoDetect::Full, ..Self::default() }
    }

    pub fn has_types(&self) -> bool {
        self.gpus.windows(2).any(|pair| pair[0].kind != pair[1].kind)
    }

    pub fn take(&mut self, line: &Line, node: &str) -> Result<(), Mistake> {
        let autodetect = line.get("AutoDetect").map(parse_autodetect);
        let name = line.get("Name").map(str::to_lowercase);
        match line.get("NodeName") {
            Some(names) if !includes(names, node) => return Ok(()),
            Some(_) => self.own_autodetect = autodetect.or(self.own_autodetect),
            // Slurm ignores an AutoDetect after a Name, unless there is a NodeName.
            None if name.is_some() => {}
            None => self.common_autodetect = autodetect.unwrap_or(self.common_autodetect),
        }
        match name.as_deref() {
            Some("gpu") => {
                self.has_flags |= line.get("Flags").is_some();
                let kind = line.get("Type").map(str::to_lowercase);
                let entry = |device| Entry { kind: kind.clone(), device };
                self.gpus.extend(devices(line)?.into_iter().map(entry));
            }
            Some(name) if SHARED.contains(&name) => self.shares = true,
            _ => {}
        }
        if self.gpus.len() > MOST_GPUS { Err(Mistake::TooManyGpus) } else { Ok(()) }
    }
}

/// Returns the list after a leading `NodeName=`. The rest of the line is not parsed, so that
/// mistakes in other nodes' lines do not matter.
fn node_names(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once('=').filter(|_| starts_with_key(text, "NodeName"))?;
    Some(rest.split_whitespace().next()?.trim_matches('"'))
}

/// slurmd passes over a line whose list is malformed.
fn includes(names: &str, node: &str) -> bool {
    Hostlist::parse(names).is_ok_and(|names| names.contains(node))
}

/// slurmd goes through the types in slurm.conf's order, and takes for each as many of gres.conf's
/// GPUs as slurm.conf counts. So gres.conf's own order holds only within a type.
pub fn merge(declared: &Declared, described: &Described) -> NodeGres {
    let autodetect = described.own_autodetect.unwrap_or(described.common_autodetect);
    let mut unused = described.gpus.clone();
    let mut entries =
        if declared.gpus.is_empty() { std::mem::take(&mut unused) } else { Vec::new() };
    for (kind, count) in &declared.gpus {
        for _ in 0..*count {
            let place = unused.iter().position(|entry| kind.is_none() || entry.kind == *kind);
            let device = place.and_then(|place| unused.remove(place).device);
            entries.push(Entry { kind: kind.clone(), device });
        }
    }
    NodeGres {
        autodetect,
        entries,
        has_flags: described.has_flags,
        has_types: declared.has_types() || described.has_types(),
        shares: declared.shares || described.shares,
        lacks_type_order: declared.gpus.is_empty() && described.has_types(),
    }
}

impl NodeGres {
    /// The list of a slurmd that detects nothing.
    pub fn files(&self) -> Vec<Device> {
        self.entries.iter().filter_map(|entry| entry.device.clone()).collect()
    }
}

/// Whether a `Type` is a profile such as `1g.10gb`, or ends in one.
pub fn is_mig_profile(kind: &str) -> bool {
    kind.contains("g.")
}

fn parse_count(count: &str) -> Result<usize, Mistake> {
    let parsed = count.parse().ok().filter(|count| *count <= MOST_GPUS);
    parsed.ok_or_else(|| Mistake::NotACount(count.to_owned()))
}

/// Slurm looks for each word anywhere in the value, in this order.
fn parse_autodetect(value: &str) -> AutoDetect {
    let value = value.to_lowercase();
    match ["nvml", "rsmi", "oneapi", "nrt", "nvidia", "full"]
        .into_iter()
        .find(|word| value.contains(word))
    {
        Some("nvml") => AutoDetect::Nvml,
        Some("nvidia") => AutoDetect::Nvidia,
        Some("full") => AutoDetect::Full,
        Some("rsmi") => AutoDetect::Rsmi,
        Some(_) => AutoDetect::OtherVendor,
        None => AutoDetect::Off,
    }
}

/// Returns a device for each `File`, or one for all of `MultipleFiles`, or else `Count` gaps.
fn devices(line: &Line) -> Result<Vec<Option<Device>>, Mistake> {
    let expand = |list| Hostlist::parse(list)?.expand();
    Ok(match (line.get("MultipleFiles"), line.get("File").or(line.get("Files"))) {
        (Some(list), _) => vec![Some(classify(&expand(list)?))],
        (_, Some(list)) => expand(list)?.chunks(1).map(classify).map(Some).collect(),
        _ => vec![None; line.get("Count").map_or(Ok(1), parse_count)?],
    })
}

fn classify(files: &[String]) -> Device {
    // A site may name a GPU by a link of its own.
    let resolve = |file: &String| {
        std::fs::canonicalize(file).map_or_else(|_| file.clone(), |path| path.display().to_string())
    };
    let files: Vec<String> = files.iter().map(resolve).collect();
    let minor =
        |file: &String| Path::new(file).file_name()?.to_str()?.strip_prefix("nvidia")?.parse().ok();
    let minors: Vec<u32> = files.iter().filter_map(minor).collect();
    if files.iter().any(|file| file.contains("nvidia-cap")) {
        // A `File=` line names only the capability file, whose number shows the card too.
        let named = files.iter().find_map(|file| card_and_instance_of(file));
        let parent = minors.first().copied().or(named.map(|(card, _)| card));
        let gpu_instance = named.filter(|(card, _)| Some(*card) == parent).map(|(_, id)| id);
        return Device::MigInstance { parent, gpu_instance };
    }
    let is_foreign = |file: &String| OTHER_VENDORS.iter().any(|start| file.starts_with(start));
    match minors[..] {
        [minor] => Device::Whole { minor },
        [] if files.iter().all(is_foreign) => Device::OtherVendor(files),
        _ => Device::Unknown(files.join(",")),
    }
}

/// The driver numbers its capability files from 3 on: 15 GPU instances for each card, and 9 files for
/// each of those. Returns the card's minor number and the id of the GPU instance.
fn card_and_instance_of(file: &str) -> Option<(u32, u32)> {
    let number: u32 = file.rsplit_once("/nvidia-cap")?.1.parse().ok()?;
    let place = number.checked_sub(3)? / 9;
    Some((place / 15, place % 15))
}
