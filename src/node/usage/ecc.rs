//! The memory errors that the GPU had.

use super::{Figure, Reason, Span, Usage};

pub const FIGURE: Figure =
    Figure { field: "ecc_uncorrected", noun: "ECC errors", measure, add, show };

fn measure(Span { start, end, .. }: &Span, usage: &mut Usage) -> Result<(), Reason> {
    let rise = |start: Option<u64>, end: Option<u64>| {
        let (start, end) = start.zip(end).ok_or("unsupported")?;
        end.checked_sub(start).ok_or("restarted")
    };
    usage.ecc_corrected = rise(start.ecc_corrected, end.ecc_corrected).ok();
    usage.ecc_uncorrected = Some(rise(start.ecc_uncorrected, end.ecc_uncorrected)?);
    Ok(())
}

/// One card without ECC must not hide the errors of another.
fn add(total: &mut Usage, other: &Usage) {
    let add = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
    total.ecc_corrected = add(total.ecc_corrected, other.ecc_corrected);
    total.ecc_uncorrected = add(total.ecc_uncorrected, other.ecc_uncorrected);
}

fn show(usage: &Usage) -> Option<String> {
    Some(match [usage.ecc_corrected, usage.ecc_uncorrected].map(Option::unwrap_or_default) {
        [0, 0] => usage.ecc_uncorrected.map(|_| String::new())?,
        [corrected, uncorrected] => {
            format!("new ECC errors: {corrected} corrected, {uncorrected} uncorrected")
        }
    })
}
