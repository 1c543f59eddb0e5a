//! What differs between the makers of GPUs outside their drivers. A node has one vendor.

/// The kernel numbers render nodes from here on, and NVIDIA's driver has far fewer minor numbers. So a
/// minor number shows its vendor, in a record and in the history too.
const FIRST_RENDER_NODE: u32 = 128;
/// AMD does not say how its firmware rounds a limit. This allows for steps of 10 W.
const MOST_MILLIWATTS_ROUNDED: u32 = 9000;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Nvidia, Self::Amd];

    pub fn of_minor(minor: u32) -> Self {
        if minor < FIRST_RENDER_NODE { Self::Nvidia } else { Self::Amd }
    }

    /// A record or a row without a minor number is from before gpumode served AMD's cards.
    pub fn of_card(minor: Option<u32>) -> Self {
        minor.map(Self::of_minor).unwrap_or_default()
    }

    /// The path of a GPU's device file, up to its minor number.
    pub fn device_prefix(self) -> &'static str {
        match self {
            Self::Nvidia => "/dev/nvidia",
            Self::Amd => "/dev/dri/renderD",
        }
    }

    /// The variable that tells a job's programs which GPUs to use.
    pub fn visible_variable(self) -> &'static str {
        match self {
            Self::Nvidia => "CUDA_VISIBLE_DEVICES",
            Self::Amd => "ROCR_VISIBLE_DEVICES",
        }
    }

    /// The vendor's own program, for a remedy.
    pub fn program(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia-smi",
            Self::Amd => "amd-smi",
        }
    }

    /// What counts the GPUs, and gives each its index.
    pub fn counter(self) -> &'static str {
        match self {
            Self::Nvidia => "NVML",
            Self::Amd => "amdgpu",
        }
    }

    /// What to call the driver in a sentence.
    pub fn driver(self) -> &'static str {
        match self {
            Self::Nvidia => "the NVIDIA driver",
            Self::Amd => "the AMD driver",
        }
    }

    /// What to call the errors that the driver writes to the kernel's log.
    pub fn logged_errors(self) -> &'static str {
        match self {
            Self::Nvidia => "Xids",
            Self::Amd => "amdgpu errors",
        }
    }

    /// Whether the cards have compute modes, MPS and accounting.
    pub fn has_modes(self) -> bool {
        self == Self::Nvidia
    }

    /// Whether a card takes every power limit in the range that it gives, and takes it exactly. An AMD
    /// card gives 0 W as its least, and its firmware has the last word.
    pub fn has_exact_power_range(self) -> bool {
        self == Self::Nvidia
    }

    /// Whether a card that was given the limit `written` may show `found`. Both are in milliwatts.
    pub fn may_round_down(self, written: u32, found: u32) -> bool {
        let most = if self.has_exact_power_range() { 0 } else { MOST_MILLIWATTS_ROUNDED };
        written.checked_sub(found).is_some_and(|difference| difference <= most)
    }

    /// The remedy for an error that gpumode cannot explain.
    pub fn where_to_look(self) -> String {
        format!("see what {} and dmesg say", self.program())
    }
}

pub fn device_file(minor: u32) -> String {
    format!("{}{minor}", Vendor::of_minor(minor).device_prefix())
}
