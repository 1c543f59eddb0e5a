//! `gpumode fleet --html`. Its template, in `templates/`, escapes all that it is given.

use std::io;

use askama::Template;

use super::chart::{self, Chart};
use crate::node::fleet::{Fleet, FleetNode};
use crate::node::health::{Level, card_name};
use crate::node::history::{self, Filter, Grouping, Time, Total, Totals};
use crate::node::site::{CardInVerdict, Reader};
use crate::os::clock::{self, DAY};
use crate::os::{hostlist, output, text};

const DAYS: u64 = 30;
const MOST_ACCOUNTS: usize = 10;
/// The page shows this many concerns of each kind. Plain `fleet` lists them all.
const MOST_CONCERNS: usize = 12;
/// A larger site's nodes are drawn small, with their names only in their tooltips.
const MOST_NAMED_NODES: usize = 120;

#[derive(Template)]
#[template(path = "fleet.html", whitespace = "minimize")]
struct Page<'a> {
    fleet: &'a Fleet,
    word: &'a str,
    summary: &'a str,
    time: String,
    /// The sums over all accounts.
    site: Total,
    /// Those with the most idle hours, the worst first.
    accounts: Vec<(String, Total)>,
    chart: Chart,
    left_out: usize,
}

pub fn of(
    fleet: &Fleet,
    (word, summary): (&str, &str),
    now: u64,
    reader: &Reader,
) -> io::Result<String> {
    let days = (now / DAY).saturating_sub(DAYS - 1)..=now / DAY;
    let since = Time::at(days.start() * DAY);
    let filter = Filter { since: Some(&since), ..Filter::default() };
    let (Totals { rows, skipped, .. }, site, by_day) =
        history::totals_with_days(reader.history(&filter)?, &filter, Grouping::Account);
    skipped.sentences().into_iter().for_each(output::complain);

    let name = |name: Option<String>| name.map_or("(no account)".into(), |it| text::escaped(&it));
    let mut accounts = Vec::from_iter(rows.into_iter().map(|(it, total)| (name(it), total)));
    let idle = |total: &Total| total.idle_hours.unwrap_or(0.0);
    accounts.retain(|(_, total)| idle(total) > 0.0);
    accounts.sort_by(|(_, a), (_, b)| idle(b).total_cmp(&idle(a)));
    accounts.truncate(MOST_ACCOUNTS);

    let page = Page {
        fleet,
        word,
        summary,
        time: clock::to_the_minute(now),
        site,
        accounts,
        chart: Chart::of(&by_day, days),
        left_out: skipped.files.len() + skipped.lines.iter().map(|(_, it)| it).sum::<usize>(),
    };
    page.render().map_err(askama::Error::into_io_error)
}

impl Page<'_> {
    /// The busy, idle and unknown parts of an account's bar, as percentages of the longest bar.
    fn bar_of(&self, total: &Total) -> [f64; 3] {
        let longest = self.accounts.iter().filter_map(|(_, it)| it.gpu_hours).fold(0.0, f64::max);
        chart::split(total).map(|hours| hours / longest * 100.0)
    }
}

/// The class of a node's frame.
fn frame_of(node: &FleetNode) -> &'static str {
    match node.verdict.iter().flat_map(|it| &it.findings).map(|it| it.level()).max() {
        Some(Level::Fail) => "sick",
        _ if node.is_silent => "silent",
        Some(Level::Warn | Level::Unknown) => "warning",
        _ => "well",
    }
}

/// The class of a card's square.
fn look_of(card: &CardInVerdict, node: &FleetNode) -> &'static str {
    let findings = node.verdict.iter().flat_map(|verdict| &verdict.findings);
    match (findings.filter(|it| it.is_about(card)).map(|it| it.level()).max(), &*card.state) {
        (Some(Level::Fail), _) => "sick",
        _ if node.is_silent => "silent",
        (Some(Level::Warn | Level::Unknown), _) | (_, "error" | "unseen") => "warning",
        (_, "held") => "held",
        (_, "mig") => "mig",
        _ => "free",
    }
}

/// Such as `12,345` or `1.5`.
fn number(value: &f64) -> String {
    if *value < 100.0 && value.fract() != 0.0 {
        return format!("{value:.1}");
    }
    let digits = format!("{value:.0}");
    Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}

fn if_known(value: &Option<f64>) -> String {
    value.as_ref().map_or_else(|| "–".to_owned(), number)
}

fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| "–".to_owned(), |share| format!("{:.0}%", share * 100.0))
}
