//! How many GPUs a request for a fraction of one in each slot comes to.

/// qstat prints six decimals, and a third can only be written roughly.
const TOLERANCE: f64 = 1e-3;

/// `None` unless it is a whole number. Grid Engine debits 0.5 as it stands, so rounding that up
/// would hand out GPUs that it thinks are free.
pub fn whole(amount: f64) -> Option<u32> {
    let nearest = amount.round();
    let is_whole =
        (amount - nearest).abs() < TOLERANCE && (1.0..=u32::MAX.into()).contains(&nearest);
    (is_whole || amount == 0.0).then_some(nearest as u32)
}
