//! Values that the driver gives all at once, in one call.

use super::DriverError;

/// The numbers are NVML's up to driver 580.81. Later drivers number the slowdown times differently,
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
    /// The fields that only a finding needs. The time under the power brake takes 0.6 ms to read on an H100.
    pub const RARE: [Self; 2] =
        [Self::BrakeSlowdownNanoseconds, Self::RowsRemappedForUncorrectedErrors];

    /// The fields that health and usage read together.
    pub const USUAL: [Self; 11] = [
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
    ];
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
