//! Values that the driver gives all at once, in one call.

use super::DriverError;

/// The numbers are NVML's from driver 575 to 580.81. Later drivers number the slowdown times differently,
/// and nvml-wrapper translates them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    /// These two counts are since the driver was loaded.
    CorrectedErrors = 3,
    UncorrectedErrors = 4,
    PagesRetiredForCorrectedErrors = 29,
    PagesRetiredForUncorrectedErrors = 30,
    RetirementPending = 31,
    CapSlowdownNanoseconds = 74,
    RowsRemappedForUncorrectedErrors = 143,
    RemapPending = 144,
    RemapFailure = 145,
    RecoveryAction = 230,
    SoftwareHeatSlowdownNanoseconds = 251,
    HeatSlowdownNanoseconds = 252,
    BrakeSlowdownNanoseconds = 253,
}

impl Field {
    /// The fields that only a finding needs.
    pub const RARE: [Self; 1] = [Self::RowsRemappedForUncorrectedErrors];

    /// The fields that health and usage read together.
    pub const USUAL: [Self; 12] = [
        Self::UncorrectedErrors,
        Self::PagesRetiredForCorrectedErrors,
        Self::PagesRetiredForUncorrectedErrors,
        Self::RetirementPending,
        Self::CapSlowdownNanoseconds,
        Self::RemapPending,
        Self::RemapFailure,
        Self::RecoveryAction,
        Self::SoftwareHeatSlowdownNanoseconds,
        Self::HeatSlowdownNanoseconds,
        Self::CorrectedErrors,
        Self::BrakeSlowdownNanoseconds,
    ];

    /// Driver 570 answers to the numbers of the slowdown times too, but with its settings for power
    /// smoothing. `driver` is a version such as `570.86.10`.
    pub(super) fn is_known_to(self, driver: &str) -> bool {
        let release = driver.split('.').next().and_then(|number| number.parse::<u32>().ok());
        (self as u32) < Self::SoftwareHeatSlowdownNanoseconds as u32 || release >= Some(575)
    }
}

/// The answer for each of [`Field::USUAL`], in that order.
pub struct Fields(pub Vec<Result<u64, DriverError>>);

impl Fields {
    /// The call as a whole has failed.
    pub fn failed(error: DriverError) -> Self {
        Self(vec![Err(error); Field::USUAL.len()])
    }

    pub fn read(&self, field: Field) -> Result<u64, DriverError> {
        let place = Field::USUAL.iter().position(|other| *other == field);
        place.and_then(|place| self.0.get(place).cloned()).unwrap_or(Err(DriverError::NotSupported))
    }

    /// Returns `None` for any error.
    pub fn get(&self, field: Field) -> Option<u64> {
        self.read(field).ok()
    }
}
