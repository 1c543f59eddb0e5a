//! `fleet --html`

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::asking::{ended, site_with, unused};
use super::harness::*;
use crate::node::*;

const MARKUP: &str = "<script>document.title='run'</script>\"><img src=x>";

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Six in the morning, some days ago.
fn days_ago(days: u64) -> String {
    let time = Duration::from_secs((now() / 86_400 - days) * 86_400 + 6 * 3600);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + time).to_string()
}

/// Every node has 8 cards, and the first node's first card is sick.
fn page_of(nodes: u32) -> (Site, Node, String) {
    let mut idle = unused();
    (idle["time"], idle["account"]) = (json!(days_ago(2)), json!(MARKUP));
    let unknown = json!({"time": days_ago(2), "busy_percent": null, "busy_at_most_percent": null});
    let (site, login) = site_with([
        ended("1", (1, 0), json!({"time": days_ago(40)})),
        ended("2", (1, 0), json!({"time": days_ago(5), "seconds": 36_000.0})),
        ended("3", (1, 1), idle),
        ended("4", (1, 2), unknown),
    ]);
    make_folder(&site.folder.join("v1/nodes"));
    for node in 1..=nodes {
        let gpu = |card| format!("GPU-{node:06}{card:02}-0000");
        let cards = (0..8).map(|it| json!({"gpu": gpu(it), "state": "held", "recent_faults": 0}));
        let sick = json!({"gpu": gpu(0), "signal": "xid_48", "level": "fail", "text": MARKUP, "remedy": ""});
        let findings = Value::from_iter((node == 1).then_some(sick));
        let verdict =
            json!({"time": now(), "cards": Value::from_iter(cards), "findings": findings});
        let file = json!({"node": format!("n{node}"), "verdict": verdict});
        write(&site.folder.join(format!("v1/nodes/n{node}.json")), file.to_string());
    }
    let page = login.run("fleet --html").exits(2).stdout;
    (site, login, page)
}

#[test]
fn a_jobs_hours_are_spread_over_its_days_and_unknown_is_not_idle() {
    let (.., page) = page_of(4);
    for (days, hours) in [
        (6, "3.6 h busy, 0.4 h idle, 0 h unknown"),
        (5, "5.4 h busy, 0.6 h idle, 0 h unknown"),
        (2, "0 h busy, 1 h idle, 1 h unknown"),
    ] {
        let title = format!("<title>{}, {hours}</title>", &days_ago(days)[..10]);
        assert!(page.contains(&title), "{title} is not in {page}");
    }
    assert!(page.contains("30 days</dt><dd>12</dd>") && page.contains("<dd>18%</dd>"), "{page}");
    for outside in ["<script", "<img", "href=", "url(", "http:", "https:"] {
        assert!(!page.contains(outside), "{outside}");
    }
}

/// The script that measures the page is in a frame around it, since the page itself allows none.
const MEASURE: &str = r#"<iframe src="page.html" width="1200" height="800" onload="
    const page = this.contentDocument, all = (it) => [...page.querySelectorAll(it)];
    const box = (it) => it.getBoundingClientRect();
    document.body.textContent = JSON.stringify({
        cards: all('.nodes i').filter((it) => box(it).width >= 5).length,
        sick: all('.nodes i.sick').length,
        bars: all('rect').filter((it) => box(it).height > 0).length,
        foreign: all('script, img').length,
        texts: all('td').filter((it) => it.textContent.includes('<script>document.title')).length,
        grid_fits: box(all('#grid')[0]).height < 800,
        overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    })"></iframe>"#;

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_every_card_of_a_small_and_a_large_site_and_users_text_as_text() {
    for nodes in [4, 1000] {
        let (_site, login, page) = page_of(nodes);
        write(&login.path("page.html"), page);
        write(&login.path("frame.html"), MEASURE);
        let mut browser = Command::new("chromium");
        browser.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        browser.args([
            "--headless",
            "--disable-gpu",
            "--allow-file-access-from-files",
            "--dump-dom",
        ]);
        browser.args(["--no-first-run", "--disable-background-networking", "--disable-sync"]);
        browser.args(["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]);
        browser.arg(format!("--user-data-dir={}", login.path("browser").display()));
        let shown = run(browser.arg(login.path("frame.html"))).exits(0).stdout;
        let measured = &shown[shown.find('{').unwrap()..=shown.rfind('}').unwrap()];
        assert_eq!(
            serde_json::from_str::<Value>(measured).unwrap(),
            json!({"cards": nodes * 8, "sick": 1, "bars": 6, "foreign": 0, "texts": 2, "grid_fits": true, "overflows": false})
        );
    }
}
