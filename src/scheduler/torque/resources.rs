//! What a Torque job's resources `nodes`, `gres` and `other` ask for.

use crate::job::request::{Source, Syntax};
use crate::setting::Key;

const MODE_WORDS: [&str; 5] =
    ["shared", "default", "exclusive", "exclusive_process", "exclusive_thread"];

/// The requests, strongest first, and what the user should know about them.
pub fn requests(other: Option<&str>, nodes: &str, gres: &str) -> (Vec<Source>, Vec<String>) {
    // qsub takes a comma for the next resource, and gives a filter its arguments through a shell.
    // That leaves the colon to join several settings.
    let other = other.map(|text| Source::new("-l other", Syntax::FreeText, text.replace(':', " ")));
    let (mut sources, mut notices) = (Vec::from_iter(other), Vec::new());
    for (place, text) in [("-l nodes", nodes), ("-l gpus", &gres_as_nodes(gres))] {
        let mut modes = words_after_gpus(text);
        modes.retain(|word| MODE_WORDS.contains(&word.as_str()));
        if let Some(last) = modes.last() {
            sources.push(Source::new(place, Syntax::Values(Key::Mode), last));
            if modes.iter().any(|word| word != last) {
                notices
                    .push(format!("{place}: Torque gives a whole job one mode, the last: {last}"));
            }
        }
    }
    (sources, notices)
}

pub fn asks_for_gpus(nodes: &str, gres: &str) -> bool {
    has_gpus(nodes) || has_gpus(&gres_as_nodes(gres))
}

pub fn has_gpus(nodes: &str) -> bool {
    !words_after_gpus(nodes).is_empty()
}

/// qsub turns `-l gpus=1:shared` into `gres=gpus:1:shared`. This function undoes the change.
fn gres_as_nodes(gres: &str) -> String {
    let gres = gres.to_lowercase();
    let ours = gres.split(['+', ',']).filter_map(|part| part.trim().strip_prefix("gpus:"));
    ours.map(|rest| format!("gpus={rest}+")).collect()
}

/// The words of a `nodes` request from each `gpus=N` on. Before that a word is a node's property.
fn words_after_gpus(nodes: &str) -> Vec<String> {
    let has_gpus = |word: &&str| {
        word.strip_prefix("gpus=")
            .is_some_and(|count| count.parse::<u32>().is_ok_and(|count| count > 0))
    };
    let nodes = nodes.split('#').next().unwrap_or_default().to_lowercase();
    let words =
        nodes.split('+').flat_map(|part| part.split(':').skip_while(|word| !has_gpus(word)));
    words.map(str::to_owned).collect()
}
