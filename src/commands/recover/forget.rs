//! `gpumode recover --forget`

use std::error::Error;

use crate::gpu::{GpuError, GpuFacts, GpuRef};
use crate::job::Outcome;
use crate::node::context::RunContext;
use crate::node::event::Event;
use crate::node::health::{Examination, Presence, card_name};
use crate::node::history::{Action, Entry};
use crate::node::spool::{CardXids, Record, SpoolError};
use crate::node::{EndedJobs, WorkerContext, audit, leftovers};
use crate::os::text;

#[derive(Debug, thiserror::Error)]
#[error("{0} names {1} cards that gpumode knows of; give one card's PCI id or UUID")]
struct NotOneCard(GpuRef, usize);

/// Drops the record, the past Xids and the findings of a card that is gone, or has been reset.
pub fn forget(
    name: &GpuRef,
    context: &RunContext,
    node: &WorkerContext,
) -> Result<(), Box<dyn Error>> {
    let boot_id = node.inventory.boot_id()?;
    let GpuFacts { uuid, pci, .. } = identify(name, &boot_id, context, node)?;
    let card = card_name(uuid.as_ref(), pci);
    let verb = if node.dry_run { "would drop" } else { "dropped" };

    let opened = match &uuid {
        Some(uuid) => node.inventory.reopen(uuid, pci),
        None => node.inventory.find(name),
    };
    // A driver that fails, or a cgroup that hides cards, does not show that this card is gone.
    let is_gone = opened.as_ref().is_err_and(|error| {
        !matches!(error, GpuError::Driver(_)) && !error.is_denial() && !node.inventory.is_confined()
    });
    let presence = if is_gone { Presence::Removed } else { Presence::Silent };
    forget_health(
        &Examination {
            gpu: uuid.clone(),
            pci,
            presence,
            boot_id: boot_id.clone(),
            ..Examination::default()
        },
        context,
        node,
    )?;
    let errors = node.inventory.vendor().logged_errors();
    node.send(Event::for_user(format!("{verb} the past {errors} and findings of {card}")));
    let Some(uuid) = uuid else { return Ok(()) };
    let awaits_restore =
        |record: Record| !record.is_from_earlier_boot(&boot_id) && record.awaits_restore();
    if opened.is_ok() && node.records.peek(&uuid).is_ok_and(|it| it.is_some_and(awaits_restore)) {
        // Once the record is gone, nothing could take the card out of its last job's state.
        node.release_gpu(&uuid, &EndedJobs::Stale(&[]), &boot_id)?;
    }

    let lock = node.records.lock(&uuid)?;
    let (record, is_damaged) = match lock.read() {
        Err(SpoolError::Damaged { .. } | SpoolError::SetAside { .. }) => (None, true),
        record => (record?, false),
    };
    if let Some(record) = record {
        match reason_to_keep(&record).filter(|_| !is_gone && !record.is_from_earlier_boot(&boot_id))
        {
            Some(why) => node.send(Event::for_user(format!("{why} {card}, so its record is kept"))),
            None => {
                lock.store(None)?;
                node.send(Event::for_user(format!("{verb} the record of {card}")));
            }
        }
    }
    if is_damaged || node.records.has_lost_record_of(&uuid) {
        // A damaged record is all that keeps `recover --kill` from the processes of its job.
        if is_gone || opened.is_ok_and(|gpu| leftovers::is_unused(&gpu)) {
            if !node.dry_run {
                context.spool.remove_damaged(&uuid)?;
            }
            node.send(Event::for_user(format!("{verb} the damaged records of {card}")));
        } else {
            let notice = format!("a job may be using {card}, so its damaged records are kept");
            node.send(Event::for_user(notice));
        }
    }
    Ok(())
}

/// The log's records that name no card are dropped too, since no other command could name them.
fn forget_health(
    card: &Examination,
    context: &RunContext,
    node: &WorkerContext,
) -> Result<(), Box<dyn Error>> {
    if node.dry_run {
        return Ok(());
    }
    let (_, stored) = node.examiner.kernel_log.update(&card.boot_id, |log| {
        card.pci.and_then(|pci| log.cards.get_mut(&pci)).into_iter().for_each(CardXids::forget);
        (log.fatal_switch_errors, log.link_detection_failures) = (0, 0);
    });
    stored?;
    let cleared = context.story_file().update(|story| story.forget(card))?.result;
    let message = format!("recover --forget {}", card_name(card.gpu.as_ref(), card.pci));
    let entry = Entry::of_node(Action::Cleared, Outcome::Done, &message, &Vec::from_iter(&cleared));
    audit::add_to_history(
        context,
        vec![Entry { gpu: card.gpu.clone(), pci: card.pci, user: audit::operator(), ..entry }],
    );
    Ok(())
}

/// Without its record, a card would stay in its job's state, or in that of its pin, for good.
fn reason_to_keep(record: &Record) -> Option<String> {
    let has_pin = record.pinned_mode.is_some() || record.ceilings.pinned_milliwatts.is_some();
    let held = record.live_holders().next().map(|holder| format!("job {} holds", holder.job));
    held.or_else(|| has_pin.then(|| "gpumode set has pinned".to_owned()))
}

/// A card that is gone is known only from its record or its Xids, so those come before the driver.
fn identify(
    name: &GpuRef,
    boot_id: &str,
    context: &RunContext,
    node: &WorkerContext,
) -> Result<GpuFacts, NotOneCard> {
    let of_records = context.spool.readable_records().map(|record| GpuFacts {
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
        let of_story = node.examiner.story().installed_cards().map(|(uuid, card)| GpuFacts {
            uuid: Some(uuid.clone()),
            pci: card.pci,
            minor: card.minor,
            ..GpuFacts::default()
        });
        cards.extend(of_story.filter(|card| card.has_name(name)));
    }
    if cards.is_empty() {
        let of_kernel = node.inventory.kernel_cards().iter().map(|card| GpuFacts {
            uuid: card.uuid.clone(),
            pci: Some(card.pci),
            minor: Some(card.minor),
            ..GpuFacts::default()
        });
        cards.extend(of_kernel.filter(|card| card.has_name(name)));
    }
    if cards.is_empty() {
        // Of a damaged record, only the UUID in the file's name is left.
        let uuids = [context.spool.list(), context.spool.gpus_with_damaged_records()];
        let of_files = text::distinct(uuids.into_iter().flatten().flatten())
            .into_iter()
            .map(|uuid| GpuFacts { uuid: Some(uuid), ..GpuFacts::default() });
        cards.extend(of_files.filter(|card| card.has_name(name)));
    }
    if cards.is_empty() {
        let of_xids = node
            .examiner
            .kernel_log
            .xids(boot_id)
            .cards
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
        _ => Err("give one card, by its PCI id, UUID, index or device file".to_owned()),
    }
}
