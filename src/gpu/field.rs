//! Values that the driver gives all at once, in one call.

/// The numbers are NVML's up to driver 580.81. Later drivers number the slowdown times differently,
/// and nvml-wrapper translates them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    /// The count since the driver was loaded.
    UncorrectedErrors = 4,
    PagesRetiredForCorrectedErrors = 29,
    PagesRetiredForUncorrectedErrors = 30,
    RetirementPending = 31,
    CapSlowdownNanoseconds = 74,
    RemapPending = 144,
    RemapFailure = 145,
    RecoveryAction = 230,
    SoftwareHeatSlowdownNanoseconds = 251,
    HeatSlowdownNanoseconds = 252,
    BrakeSlowdownNanoseconds = 253,
}

impl Field {
    /// The fields that health and usage read together. The time under the power brake is left out:
    /// it takes 0.6 ms to read on an H100, and only a finding about the brake needs it.
    pub const USUAL: [Self; 10] = [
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
    ];
}

/// The value of each of [`Field::USUAL`], in that order. A driver without the call gives none.
#[derive(Default)]
pub struct Fields(pub Vec<Option<u64>>);

impl Fields {
    /// `None` if the card or its driver does not have the field.
    pub fn get(&self, field: Field) -> Option<u64> {
        *self.0.get(Field::USUAL.iter().position(|other| *other == field)?)?
    }
}
