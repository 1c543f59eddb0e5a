//! `gpumode fleet --gpu`

use std::collections::BTreeSet;
use std::io;
use std::ops::ControlFlow;

use anstyle::Style;

use super::print_line;
use crate::commands::FAILURE;
use crate::commands::check::LONGEST_LINE;
use crate::gpu::{GpuUuid, PciId};
use crate::node::fleet::{Life, Stay, cards_named};
use crate::node::history::Filter;
use crate::node::site::{NodeFile, Reader};
use crate::node::usage::sum_of_known;
use crate::os::output::{self, Table, or_dash};
use crate::os::text;

pub fn print(name: &str, files: &[NodeFile], as_json: bool, reader: &Reader) -> io::Result<u8> {
    let (cards, is_uuid) = (cards_named(name, files), GpuUuid::try_from(name.to_owned()).is_ok());
    if cards.is_empty() || (is_uuid && cards.len() > 1) {
        let name = text::quoted(name);
        output::complain(match cards.len() {
            0 => format!("no node has had a card with the UUID or the serial number {name}"),
            count => format!("{name} fits {count} cards; give more of the UUID"),
        });
        return Ok(FAILURE);
    }
    let mut status = 0;
    for (place, gpu) in cards.into_iter().enumerate() {
        let homes = files.iter().filter(|file| file.cards_ever.contains_key(gpu));
        let history = reader.history_of_nodes(&Vec::from_iter(homes.map(|file| &*file.node)))?;
        let mut life = Life::of(gpu, files);
        let skipped = history.entries_by_file(&Filter::default(), |file, entry, _| {
            life.take_in(&file.file_stem().unwrap_or_default().to_string_lossy(), entry);
            ControlFlow::Continue(())
        });
        skipped.sentences().into_iter().for_each(output::complain);
        status |= u8::from(!skipped.files.is_empty());
        if as_json {
            output::print(serde_json::to_string(&life)?);
        } else {
            (place > 0).then(|| output::print(""));
            print_life(&life);
        }
    }
    Ok(status)
}

fn print_life(life: &Life) {
    print_line(format!("UUID:          {}", life.gpu));
    print_line(format!("Serial number: {}", life.serial.as_deref().unwrap_or("unknown")));
    print_line(format!("Model:         {}", life.name.as_deref().unwrap_or("unknown")));
    print_line(match &life.last_seen {
        Some(seen) => {
            let (slot, time) = (or_dash(seen.pci.map(PciId::as_in_kernel)), &seen.time);
            format!("Last seen:     {}, in {} at {slot}, {time}", seen.state, seen.node)
        }
        None => "Last seen:     no node reports it now".to_owned(),
    });
    if !life.stays.is_empty() {
        output::print("");
        print_stays(&life.stays);
    }
    output::print(if life.events.is_empty() { "\nIt has had no finding." } else { "" });
    for event in &life.events {
        print_line(format!("{}  {}  {}: {}", event.time, event.node, event.action, event.text));
    }
}

fn print_stays(stays: &[Stay]) {
    let mut table = Table::new(&["NODE", "SLOT", "FROM", "TO", "JOBS", "HOURS", "FAILURES"]);
    let day = |time: &str| text::escaped(time.get(..10).unwrap_or(time));
    for stay in stays {
        let failures = stay.failures.iter().map(|(signal, count)| format!("{count} x {signal}"));
        let failures = text::one_line(&Vec::from_iter(failures).join(", "), LONGEST_LINE);
        let cells = [
            text::escaped(&stay.node),
            or_dash(stay.pci.map(PciId::as_in_kernel)),
            day(&stay.first),
            day(&stay.last),
            stay.jobs.to_string(),
            format!("{:.1}", stay.job_hours),
            or_dash(Some(failures).filter(|failures| !failures.is_empty())),
        ];
        table.add(Style::new(), &cells);
    }
    table.print();

    let corrected = sum_of_known(stays.iter().map(|stay| stay.ecc_corrected));
    let uncorrected = sum_of_known(stays.iter().map(|stay| stay.ecc_uncorrected));
    if let Some((corrected, uncorrected)) = corrected.zip(uncorrected) {
        print_line(format!(
            "Memory errors under its jobs: {corrected} corrected, {uncorrected} uncorrected"
        ));
    }
    let xids = BTreeSet::from_iter(stays.iter().flat_map(|stay| stay.xids.keys()));
    if !xids.is_empty() {
        let xids = Vec::from_iter(xids.into_iter().map(u32::to_string)).join(", ");
        print_line(format!("Xids under its jobs: {xids}"));
    }
}
