//! The names of the signals, as `health.levels`, `check --json` and the metrics spell them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignalName {
    RecoveryAction,
    RemapFailure,
    RemapPending,
    RetirementPending,
    RetiredPages,
    EccUncorrected,
    SramThreshold,
    Slowdown,
    Temperature,
    PcieWidth,
    Nvlinks,
    Fabric,
    GpuCount,
    Leftovers,
    Xid,
    UnrepairableMemory,
    EccCorrected,
    MemoryHeld,
    Nvswitch,
    Repeats,
    XgmiLinks,
    Reset,
    Hang,

    // The names from here on are not in `health::ALL`, so a site cannot give them a level.
    Lost,
    Unrestored,
    Drift,
    EndedJob,
    Mps,
    Record,
    Driver,
    Spool,
    Configuration,
    History,
    State,
    Site,
    Doubt,
    Simulator,

    #[serde(untagged)]
    OneXid(XidNumber),
}

/// One Xid as a signal, which is written as `xid_94`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct XidNumber(pub u32);

impl TryFrom<String> for XidNumber {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let number = name.strip_prefix("xid_").and_then(|number| number.parse().ok());
        number.map(Self).ok_or("this is not the name of an Xid")
    }
}

impl From<XidNumber> for String {
    fn from(XidNumber(number): XidNumber) -> Self {
        format!("xid_{number}")
    }
}

impl SignalName {
    pub fn of_xid(number: u32) -> Self {
        Self::OneXid(XidNumber(number))
    }
}

impl fmt::Display for SignalName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
