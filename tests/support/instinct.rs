//! A made-up sysfs tree, laid out as amdgpu does for Instinct cards. amd-smi and Slurm read it too.
//!
//! The files are plain, so none refuses, rounds or counts. Each card has its own values, so that a reader
//! that mixes up two cards is caught.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use super::{make_folder, write};

/// The order in which the driver finds the cards of a real node. ROCm numbers them in this order.
pub const SHUFFLED: [u8; 8] = [0x63, 0x43, 0x03, 0x26, 0xe3, 0xc3, 0x83, 0xa3];
pub const IN_ORDER: [u8; 4] = [0x03, 0x26, 0x43, 0x63];
const KFD: &str = "sys/devices/virtual/kfd/kfd";

#[derive(Clone, Copy, PartialEq)]
pub enum Model {
    Mi300x,
    /// An MI300X in CPX mode, which has eight partitions.
    Partitioned,
    /// Each card of the tree is one half of an MI250X.
    Mi250x,
}

/// The values in a card's `gpu_metrics`.
#[derive(Clone, Copy)]
pub struct Counters {
    /// The N of version 1.N.
    pub version: u8,
    pub joules: u64,
    pub busy_sum: u64,
    /// All ticks, and those slowed by the brake, the cap, and the heat of three parts.
    pub ticks: [u64; 6],
    pub lanes: u64,
    pub links: [u64; 8],
}

pub const COUNTERS: Counters = Counters {
    version: 9,
    joules: 1_000_000,
    busy_sum: 70_000,
    ticks: [5000, 1, 2, 3, 4, 5],
    lanes: 16,
    links: [0xffff, 1, 1, 1, 1, 1, 1, 1],
};

impl Counters {
    pub fn table(&self) -> Vec<u8> {
        // Each field has its tag and its width in 1.9, its values, and its offsets in 1.3 to 1.7.
        let mut fields = vec![
            (7, 8, vec![self.joules << 16], [24, 24, 88, 16, 24]),
            (20, 4, vec![self.busy_sum], [80, 56, 120, 68, 76]),
            (16, 2, vec![self.lanes], [74, 48, 112, 60, 68]),
            (31, 2, self.links.to_vec(), [0, 0, 0, 0, 264]),
        ];
        for (place, ticks) in self.ticks.into_iter().enumerate() {
            let width = if place == 0 && self.version == 9 { 8 } else { 4 };
            fields.push((9 + place, width, vec![ticks], [0, 0, 0, 32 + 4 * place, 40 + 4 * place]));
        }
        let sizes = [120, 288, 360, 1664, 2208, 3872, 4];
        let mut table = vec![0xff; sizes[usize::from(self.version.min(9)) - 3]];
        if self.version >= 9 {
            table.extend((fields.len() as u32).to_le_bytes());
        }
        for (tag, width, values, offsets) in fields {
            let bytes = Vec::from_iter(
                values.iter().flat_map(|it| it.to_le_bytes().into_iter().take(width)),
            );
            match offsets[usize::from(self.version.min(7)) - 3] {
                _ if self.version >= 9 => {
                    let kind = 2 * width.ilog2() as usize;
                    table.extend(((kind << 20 | tag << 10 | values.len()) as u64).to_le_bytes());
                    table.extend(bytes);
                }
                0 => {}
                offset => table[offset..][..bytes.len()].copy_from_slice(&bytes),
            }
        }
        let [low, high] = (table.len() as u16).to_le_bytes();
        table[..4].copy_from_slice(&[low, high, 1, self.version]);
        table
    }
}

/// A card is named by its place in `buses`, which is also the order of the render nodes.
#[derive(Clone)]
pub struct Tree {
    /// The folder that has `sys`.
    pub root: PathBuf,
    pub model: Model,
    pub buses: Vec<u8>,
}

impl Tree {
    pub fn create(root: &Path, model: Model, buses: &[u8]) -> Self {
        let tree = Self { root: root.to_owned(), model, buses: buses.to_vec() };
        for folder in ["devices/system", "fs/cgroup", "class/net", "class/scsi_host"] {
            make_folder(&root.join("sys").join(folder));
        }
        ["proc", "topology/nodes/0/io_links"]
            .iter()
            .for_each(|it| make_folder(&root.join(KFD).join(it)));
        tree.put("sys/module/amdgpu", &[("initstate", &"live"), ("version", &"6.16.6")]);
        let cpu = "cpu_cores_count 8\nsimd_count 0\nlocation_id 0\ndomain 0\ndrm_render_minor 0\nhive_id 0";
        tree.put(
            format!("{KFD}/topology/nodes/0"),
            &[("gpu_id", &0), ("name", &""), ("properties", &cpu)],
        );
        tree.link("sys/class/kfd/kfd", KFD);
        (0..buses.len()).for_each(|card| tree.add_card(card));
        tree
    }

    pub fn address(&self, card: usize) -> String {
        format!("0000:{:02x}:00.0", self.buses[card])
    }

    pub fn minor(&self, card: usize) -> usize {
        128 + card * if self.model == Model::Mi250x { 1 } else { 8 }
    }

    /// The first card's id starts with a zero.
    pub fn unique_id(&self, card: usize) -> u64 {
        0x0a5c_0000_0000_be00 + ((card as u64) << 60) + u64::from(self.buses[card])
    }

    pub fn uuid(&self, card: usize) -> String {
        format!("GPU-{:016x}", self.unique_id(card))
    }

    /// The path of one of the card's files.
    pub fn file(&self, card: usize, name: &str) -> PathBuf {
        self.root.join(self.device(card)).join(name)
    }

    pub fn limit_file(&self, card: usize) -> PathBuf {
        self.file(card, &format!("hwmon/hwmon{}/power1_cap", card + 2))
    }

    pub fn watts(&self) -> Vec<u64> {
        let read = |card| {
            fs::read_to_string(self.limit_file(card)).unwrap().trim().parse::<u64>().unwrap()
        };
        (0..self.buses.len()).map(|card| read(card) / 1_000_000).collect()
    }

    pub fn set_counters(&self, card: usize, counters: Counters) {
        write(&self.file(card, "gpu_metrics"), counters.table());
    }

    pub fn set_errors(&self, card: usize, uncorrected: u64, corrected: u64) {
        let name = if self.model == Model::Mi250x { "ras/umc_err_count" } else { "ras/aca_umc" };
        write(&self.file(card, name), format!("ue: {uncorrected}\nce: {corrected}\nde: 0\n"));
    }

    /// `marks` has a letter for each page: R for retired, P for pending and F for failed.
    pub fn set_bad_pages(&self, card: usize, marks: &str) {
        let line = |(page, mark)| format!("{page:#010x} : 0x00001000 : {mark}\n");
        let lines = (0x1000..).zip(marks.chars()).map(line);
        write(&self.file(card, "ras/gpu_vram_bad_pages"), lines.collect::<String>());
    }

    /// Lists a process that may use every card, and that has so much memory on one, and perhaps a queue.
    pub fn add_process(&self, pid: u32, card: usize, bytes: u64, has_queue: bool) {
        let folder = format!("{KFD}/proc/{pid}");
        for other in 0..self.buses.len() {
            let (id, bytes) = (self.gpu_id(other, 0), if other == card { bytes } else { 0 });
            self.put(
                &folder,
                &[("pasid", &0), (&format!("vram_{id}"), &bytes), (&format!("sdma_{id}"), &0)],
            );
            self.put(format!("{folder}/stats_{id}"), &[("cu_occupancy", &0), ("evicted_ms", &0)]);
        }
        if has_queue {
            self.put(
                format!("{folder}/queues/1"),
                &[("gpuid", &self.gpu_id(card, 0)), ("size", &4096), ("type", &0)],
            );
        }
    }

    /// Leaves the card on the bus, as one that amdgpu has failed to start.
    pub fn unbind(&self, card: usize) {
        fs::remove_dir_all(self.file(card, "drm")).unwrap();
        fs::remove_file(self.file(card, "driver")).unwrap();
        fs::remove_file(self.root.join(format!("sys/class/drm/renderD{}", self.minor(card))))
            .unwrap();
        fs::remove_dir_all(self.root.join(format!("{KFD}/topology/nodes/{}", card + 1))).unwrap();
    }

    /// Adds a PCI device that is no Instinct card.
    pub fn add_chip(&self, address: &str, [vendor, device, class]: [&str; 3]) {
        let folder = format!("sys/devices/pci0000:00/{address}");
        self.put(&folder, &[("vendor", &vendor), ("device", &device), ("class", &class)]);
        self.link(format!("sys/bus/pci/devices/{address}"), folder);
    }

    fn device(&self, card: usize) -> String {
        format!("sys/devices/pci0000:{:02x}/{}", self.buses[card], self.address(card))
    }

    fn gpu_id(&self, card: usize, partition: usize) -> usize {
        20_000 + usize::from(self.buses[card]) * 8 + partition
    }

    fn add_card(&self, card: usize) {
        let (device, address, is_half) =
            (self.device(card), self.address(card), self.model == Model::Mi250x);
        let (product, name, gib) =
            if is_half { (0x740c, "MI250X", 64) } else { (0x74a1, "MI300X", 192u64) };
        let id = format!("{product:#x}");
        self.put(
            &device,
            &[
                ("vendor", &"0x1002"),
                ("device", &id),
                ("subsystem_vendor", &"0x1002"),
                ("subsystem_device", &id),
                ("revision", &"0x00"),
                ("numa_node", &0),
                ("local_cpulist", &0),
                ("unique_id", &format!("{:016x}", self.unique_id(card))),
                ("serial_number", &format!("69230000{card}")),
                ("product_name", &format!("AMD Instinct {name} OAM")),
                ("uevent", &format!("DRIVER=amdgpu\nPCI_SLOT_NAME={address}")),
                ("gpu_busy_percent", &0),
                ("mem_info_vram_total", &(gib << 30)),
                ("mem_info_vram_used", &(280 << 20)),
                ("power_dpm_force_performance_level", &"auto"),
                ("pp_dpm_sclk", &"0: 500Mhz *\n1: 2100Mhz"),
                ("pp_dpm_mclk", &"0: 900Mhz *\n1: 1300Mhz"),
                ("vbios_version", &"113-MADE-UP"),
            ],
        );
        self.link(format!("{device}/driver"), "sys/bus/pci/drivers/amdgpu");
        self.link(format!("{device}/subsystem"), "sys/bus/pci");
        for list in ["devices", "drivers/amdgpu"] {
            self.link(format!("sys/bus/pci/{list}/{address}"), &device);
        }
        self.add_sensors(card);
        self.add_render_node(&device, self.minor(card));
        // An MI300X has seven more render nodes, even while it is whole.
        let partitions = if self.model == Model::Partitioned { 8 } else { 1 };
        for spare in (1..8).filter(|_| !is_half) {
            let mode = if partitions == 1 { "SPX" } else { "CPX" };
            self.put(
                &device,
                &[("current_compute_partition", &mode), ("current_memory_partition", &"NPS1")],
            );
            let platform = format!("sys/devices/platform/amdgpu_xcp_{}", card * 7 + spare - 1);
            self.add_render_node(&platform, self.minor(card) + spare);
        }
        for partition in 0..partitions {
            let number = 1 + card * partitions + partition;
            let node = format!("{KFD}/topology/nodes/{number}");
            let properties = format!(
                "cpu_cores_count 0\nsimd_count 1216\nmem_banks_count 1\nio_links_count 1\narray_count 32\n\
                 simd_arrays_per_engine 1\ncu_per_simd_array 10\nsimd_per_cu 4\ngfx_target_version {}\n\
                 vendor_id 4098\ndevice_id {product}\nlocation_id {}\ndomain 0\ndrm_render_minor {}\n\
                 hive_id 77\nunique_id {}",
                if is_half { 90010 } else { 90402 },
                usize::from(self.buses[card]) << 8 | partition,
                self.minor(card) + partition,
                self.unique_id(card),
            );
            self.put(
                &node,
                &[
                    ("gpu_id", &self.gpu_id(card, partition)),
                    ("name", &"ip discovery"),
                    ("properties", &properties),
                ],
            );
            let memory = format!("heap_type 1\nsize_in_bytes {}", (gib << 30) / partitions as u64);
            self.put(format!("{node}/mem_banks/0"), &[("properties", &memory)]);
            let link = format!(
                "type 2\nnode_from {number}\nnode_to 0\nweight 20\nmin_bandwidth 0\nmax_bandwidth 64000\nflags 1"
            );
            self.put(format!("{node}/io_links/0"), &[("properties", &link)]);
        }
    }

    /// Each card's limit is 10 W below the last one's. An MI250X's second half has none, and no energy.
    fn add_sensors(&self, card: usize) {
        let (device, is_half) = (self.device(card), self.model == Model::Mi250x);
        let (most, is_second) = (if is_half { 560 } else { 750 }, is_half && card % 2 == 1);
        let unless_second = |value: usize| if is_second { 0 } else { value as u64 * 1_000_000 };
        let hwmon = format!("{device}/hwmon/hwmon{}", card + 2);
        self.put(
            &hwmon,
            &[
                ("name", &"amdgpu"),
                ("power1_label", &"PPT"),
                ("power1_cap", &unless_second(most - 10 * card)),
                ("power1_cap_default", &unless_second(most)),
                ("power1_cap_min", &0),
                ("power1_cap_max", &(most * 1_000_000)),
                ("temp2_label", &"junction"),
                ("temp2_input", &40_000),
                ("temp2_crit", &100_000),
            ],
        );
        self.link(format!("{hwmon}/device"), &device);
        self.link(format!("sys/class/hwmon/hwmon{}", card + 2), &hwmon);
        let version = if is_half { 3 } else { 9 };
        self.set_counters(card, Counters { version, joules: unless_second(card + 1), ..COUNTERS });
        let of_gfx = if is_half { "gfx_err_count" } else { "aca_gfx" };
        self.put(
            format!("{device}/ras"),
            &[("features", &"feature mask: 0x5"), (of_gfx, &"ue: 0\nce: 0")],
        );
        self.set_errors(card, 0, 0);
        self.set_bad_pages(card, "");
    }

    fn add_render_node(&self, device: &str, minor: usize) {
        for (name, number) in
            [(format!("card{}", minor - 127), minor - 127), (format!("renderD{minor}"), minor)]
        {
            let node = format!("{device}/drm/{name}");
            let uevent = format!("MAJOR=226\nMINOR={number}\nDEVNAME=dri/{name}");
            self.put(&node, &[("dev", &format!("226:{number}")), ("uevent", &uevent)]);
            self.link(format!("{node}/device"), device);
            self.link(format!("sys/class/drm/{name}"), &node);
            self.link(format!("sys/dev/char/226:{number}"), &node);
        }
    }

    fn put(&self, folder: impl AsRef<Path>, files: &[(&str, &dyn Display)]) {
        let folder = self.root.join(folder);
        make_folder(&folder);
        files.iter().for_each(|(name, value)| write(&folder.join(name), format!("{value}\n")));
    }

    /// The link is relative, so that the tree can be mounted on /sys.
    fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        let (path, target) = (path.as_ref(), target.as_ref().strip_prefix("sys").unwrap());
        let up = "../".repeat(path.iter().count() - 2);
        make_folder(self.root.join(path).parent().unwrap());
        std::os::unix::fs::symlink(Path::new(&up).join(target), self.root.join(path)).unwrap();
    }
}
