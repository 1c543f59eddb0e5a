//! What slurm.conf and gres.conf say about one node's GPUs.

use std::path::Path;

use super::conf_file::{ConfError, Line, MOST_GPUS, Mistake, Reader, starts_with_key};
use super::hostlist::Hostlist;

/// The resources through which Slurm gives one GPU to several jobs.
const SHARED: [&str; 2] = ["shard", "mps"];

/// One of the node's GPUs, as far as the files describe it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Slurm's `Type`, in lower case.
    pub kind: Option<String>,
    /// `None` is left for AutoDetect to fill.
    pub device: Option<Device>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    Whole {
        minor: u32,
    },
    MigInstance {
        parent: Option<u32>,
    },
    OtherVendor,
    /// Perhaps NVIDIA's, but nothing says which card.
    Unknown(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AutoDetect {
    #[default]
    Off,
    Nvml,
    /// Reads /proc, and so knows neither NVML's order nor MIG.
    Nvidia,
    /// As `Nvml` if slurmd can use NVML, and else as `Nvidia`.
    Full,
    OtherVendor,
}

pub struct NodeGres {
    pub autodetect: AutoDetect,
    /// In slurmd's order, before AutoDetect has its say.
    pub entries: Vec<Entry>,
    /// Some GPU's line has `Flags`, which choose the variables that hooks get.
    pub has_flags: bool,
    pub has_types: bool,
    /// gres.conf has several types, and the `Gres=` that orders them is not in slurm.conf.
    pub lacks_type_order: bool,
}

/// The node's `Gres=` in slurm.conf.
#[derive(Default)]
pub struct Declared {
    /// Each type of GPU with its count, in the order written. Empty if the node is not in the
    /// file, as a dynamic node is not.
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
            let is_default =
                node_names(text).is_some_and(|names| names.eq_ignore_ascii_case("DEFAULT"));
            is_default || names_node(text, node) == Some(true) || starts_with_key(text, "GresTypes")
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

    /// How many GPUs and MIG instances slurmd has. 0 if unknown.
    pub fn count(&self) -> usize {
        self.gpus.iter().map(|(_, count)| count).sum()
    }
}

impl Described {
    pub fn read(reader: &Reader, node: &str) -> Result<Self, ConfError> {
        let mut described = Self::default();
        reader.read(
            &reader.folder.join("gres.conf"),
            &|text| names_node(text, node) != Some(false),
            |line| described.take(line, node),
        )?;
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
            None if name.is_none() => {
                self.common_autodetect = autodetect.unwrap_or(self.common_autodetect)
            }
            None => {}
        }
        match name.as_deref() {
            Some("gpu") => {
                self.has_flags |= line.get("Flags").is_some();
                let kind = line.get("Type").map(str::to_lowercase);
                let entry = |device| Entry { kind: kind.clone(), device };
                match devices(line)? {
                    Some(devices) => self.gpus.extend(devices.into_iter().map(Some).map(entry)),
                    None => {
                        let count = line.get("Count").map_or(Ok(1), parse_count)?;
                        self.gpus.extend(vec![entry(None); count]);
                    }
                }
            }
            Some(name) if SHARED.contains(&name) => self.shares = true,
            _ => {}
        }
        if self.gpus.len() > MOST_GPUS { Err(Mistake::TooManyGpus) } else { Ok(()) }
    }
}

/// The list after the `NodeName=` that starts a line.
fn node_names(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once('=').filter(|_| starts_with_key(text, "NodeName"))?;
    Some(rest.split_whitespace().next()?.trim_matches('"'))
}

/// Whether a line that starts with `NodeName=` is this node's. Other nodes' lines are not parsed, so
/// their mistakes do not matter here.
fn names_node(text: &str, node: &str) -> Option<bool> {
    node_names(text).map(|names| includes(names, node))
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
        lacks_type_order: declared.gpus.is_empty() && described.has_types(),
    }
}

impl NodeGres {
    /// The list of a slurmd that detects nothing.
    pub fn files(&self) -> Vec<Device> {
        self.entries.iter().filter_map(|entry| entry.device.clone()).collect()
    }
}

fn parse_count(count: &str) -> Result<usize, Mistake> {
    let parsed = count.parse().ok().filter(|count| *count <= MOST_GPUS);
    parsed.ok_or_else(|| Mistake::NotACount(count.to_owned()))
}

/// Slurm looks for each word anywhere in the value, in this order.
fn parse_autodetect(value: &str) -> AutoDetect {
    let words = [
        ("nvml", AutoDetect::Nvml),
        ("rsmi", AutoDetect::OtherVendor),
        ("oneapi", AutoDetect::OtherVendor),
        ("nrt", AutoDetect::OtherVendor),
        ("nvidia", AutoDetect::Nvidia),
        ("full", AutoDetect::Full),
    ];
    let value = value.to_lowercase();
    words.into_iter().find(|(word, _)| value.contains(word)).map_or(AutoDetect::Off, |(_, it)| it)
}

/// One device for each `File`, or one for all of `MultipleFiles`.
fn devices(line: &Line) -> Result<Option<Vec<Device>>, Mistake> {
    if let Some(list) = line.get("MultipleFiles") {
        return Ok(Some(vec![classify(&Hostlist::parse(list)?.expand()?)]));
    }
    let Some(list) = line.get("File").or(line.get("Files")) else { return Ok(None) };
    Ok(Some(Hostlist::parse(list)?.expand()?.chunks(1).map(classify).collect()))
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
    let is_other_vendors = |file: &String| {
        ["/dev/dri/", "/dev/kfd", "/dev/accel", "/dev/neuron", "/dev/hl"]
            .iter()
            .any(|start| file.starts_with(start))
    };
    match minors[..] {
        _ if files.iter().any(|file| file.contains("nvidia-cap")) => {
            Device::MigInstance { parent: minors.first().copied() }
        }
        [minor] => Device::Whole { minor },
        [] if files.iter().all(is_other_vendors) => Device::OtherVendor,
        _ => Device::Unknown(files.join(",")),
    }
}
