//! The Xids that the GPU had.

use super::{Figure, Reason, Span, Usage};
use crate::os::text;

pub const FIGURE: Figure = Figure { field: "xids", noun: "Xids", measure, add, show };

fn measure(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    if span.has_not_read(|meter| meter.xids.is_some()) {
        return Err("not read");
    }
    span.require_own_gpu()?;
    let (start, end) =
        span.start.xids.as_ref().zip(span.end.xids.as_ref()).ok_or("no kernel log")?;
    let risen = end.iter().filter(|(number, count)| start.get(number) < Some(count));
    usage.xids = Some(risen.map(|(number, _)| *number).collect());
    Ok(())
}

fn add(total: &mut Usage, other: &Usage) {
    let both = total.xids.take().zip(other.xids.clone());
    total.xids = both.map(|(own, others)| text::distinct(own.into_iter().chain(others)));
}

fn show(usage: &Usage) -> Option<String> {
    let names = Vec::from_iter(usage.xids.as_ref()?.iter().map(|number| format!("Xid {number}")));
    Some(names.join(", "))
}
