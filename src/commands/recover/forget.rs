//! `gpumode recover --forget`

use std::error::Error;

use crate::gpu::{GpuFacts, GpuRef};
use crate::node::Node;
use crate::node::health::card_name;
use crate::node::report::Event;
use crate::node::site::Site;
use crate::node::spool::CardXids;

#[derive(Debug, thiserror::Error)]
#[error("{0} names {1} cards that gpumode knows of; give one card's PCI id or UUID")]
struct NotOneCard(GpuRef, usize);

/// Drops the record and the past Xids of a card that is gone, or has been reset.
pub fn forget(name: &GpuRef, site: &Site, node: &Node) -> Result<(), Box<dyn Error>> {
    let boot_id = node.inventory.boot_id()?;
    let GpuFacts { uuid, pci, .. } = identify(name, &boot_id, site, node)?;
    let card = card_name(uuid.as_ref(), pci);
    let verb = if node.dry_run { "would drop" } else { "dropped" };

    if let Some(pci) = pci.filter(|pci| {
        node.kernel_log.peek(&boot_id).get(pci).is_some_and(|xids| !xids.since_boot.is_empty())
    }) {
        if !node.dry_run {
            node.kernel_log.update(&boot_id, pci, |xids| *xids = CardXids::default())?;
        }
        node.send(Event::Notice(format!("{verb} the past Xids of {card}")));
    }
    let Some(uuid) = uuid else { return Ok(()) };
    let lock = node.records.lock(&uuid)?;
    let Some(record) = lock.read()? else { return Ok(()) };
    // Without its record, the job's epilog would leave the card in the job's mode.
    let answers = || node.inventory.reopen(&uuid, pci).is_ok();
    if let Some(holder) =
        record.live_holders().next().filter(|_| !record.is_void(&boot_id) && answers())
    {
        node.send(Event::Notice(format!("job {} holds {card}, so its record is kept", holder.job)));
    } else {
        lock.store(None)?;
        node.send(Event::Notice(format!("{verb} the record of {card}")));
    }
    Ok(())
}

/// A card that is gone is known only from its record or its Xids, so those come before the driver.
fn identify(
    name: &GpuRef,
    boot_id: &str,
    site: &Site,
    node: &Node,
) -> Result<GpuFacts, NotOneCard> {
    let of_records = site.spool.readable_records().map(|record| GpuFacts {
        uuid: Some(record.uuid),
        pci: record.pci,
        minor: record.minor,
        ..GpuFacts::default()
    });
    let mut cards: Vec<GpuFacts> = of_records.filter(|card| card.has_name(name)).collect();
    if cards.is_empty() {
        let opened = node.inventory.find(name).ok();
        cards.extend(opened.map(|gpu| GpuFacts {
            uuid: Some(gpu.uuid),
            pci: gpu.pci,
            ..GpuFacts::default()
        }));
    }
    if cards.is_empty() {
        let of_xids = node
            .kernel_log
            .peek(boot_id)
            .into_keys()
            .map(|pci| GpuFacts { pci: Some(pci), ..GpuFacts::default() });
        cards.extend(of_xids.filter(|card| card.has_name(name)));
    }
    // A card that was replaced shares its PCI id with the new card. The old card is the one to forget.
    if cards.len() > 1 && matches!(name, GpuRef::Pci(_)) {
        cards.retain(|card| {
            card.uuid.as_ref().is_some_and(|uuid| node.inventory.reopen(uuid, card.pci).is_err())
        });
    }
    let count = cards.len();
    cards.pop().filter(|_| count == 1).ok_or_else(|| NotOneCard(name.clone(), count))
}

/// Parses the argument of `--forget`.
pub fn one_card(text: &str) -> Result<GpuRef, String> {
    match &GpuRef::parse_list(text).map_err(|error| error.to_string())?[..] {
        [name] if !matches!(name, GpuRef::All | GpuRef::MigInstance(_)) => Ok(name.clone()),
        _ => Err("give one card, by its PCI id, UUID, index or /dev/nvidiaN".to_owned()),
    }
}
