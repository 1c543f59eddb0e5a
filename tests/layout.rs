//! The folders of `src/` import one way, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each folder, with those that it may import.
const FOLDERS: [(&str, &[&str]); 8] = [
    ("os", &[]),
    ("gpu", &["os"]),
    ("setting", &["os", "gpu"]),
    ("job", &["os", "gpu", "setting"]),
    ("config", &["os", "gpu", "setting", "job"]),
    ("node", &["os", "gpu", "setting", "job", "config"]),
    ("scheduler", &["os", "gpu", "setting", "job", "config"]),
    ("commands", &["os", "gpu", "setting", "job", "config", "node", "scheduler"]),
];

type Module = Vec<String>;

/// The code of each file, without its comments and its unit tests.
fn sources() -> BTreeMap<Module, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = glob::glob(&format!("{}/*/**/*.rs", root.display())).unwrap().flatten();
    let read = |file: std::path::PathBuf| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let module =
            path.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod");
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().take_while(|line| *line != "mod tests {");
        let code = code.filter(|line| !line.trim_start().starts_with("//"));
        (module.collect(), Vec::from_iter(code).join("\n"))
    };
    let is_product = |(module, _): &(Module, String)| {
        module[0] != "testing" && module.last().unwrap() != "tests"
    };
    files.map(read).filter(is_product).collect()
}

/// Every path that `text` starts with, such as `a::b` and `a::c` for `a::{b, c}`, and the text after them.
fn paths(text: &str) -> (Vec<Module>, &str) {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        let mut all = Vec::new();
        while !rest.trim_start().starts_with('}') {
            let (more, after) = paths(rest);
            all.extend(more);
            rest = after.trim_start_matches(|c| c != ',' && c != '}').trim_start_matches(',');
        }
        return (all, &rest.trim_start()[1..]);
    }
    let (name, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap());
    let (tails, rest) = rest.strip_prefix("::").map_or((vec![Vec::new()], rest), paths);
    (tails.into_iter().map(|tail| [vec![name.to_owned()], tail].concat()).collect(), rest)
}

/// What a file names through `crate::` or `super::`, in `use` lines or anywhere else.
fn imports(module: &Module, code: &str) -> Vec<Module> {
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    let written = starts
        .filter(|(at, _)| !code[..*at].ends_with("::"))
        .flat_map(|(at, _)| paths(&code[at..]).0);
    let absolute = |path: Module| {
        let ups = path.iter().take_while(|part| *part == "super").count();
        if ups == 0 {
            path[1..].to_vec()
        } else {
            [&module[..module.len() - ups], &path[ups..]].concat()
        }
    };
    written.map(absolute).collect()
}

/// The file that defines what `path` names. A folder's `pub use` lines are followed.
fn file_of(path: &[String], sources: &BTreeMap<Module, String>) -> Module {
    let length = (1..=path.len()).rfind(|length| sources.contains_key(&path[..*length])).unwrap();
    let (module, code) = (&path[..length], &sources[&path[..length]]);
    let mut exports = code.split("pub use ").skip(1).flat_map(|rest| paths(rest).0);
    match exports.find(|export| export.last() == path.get(length)) {
        Some(export) => file_of(&[module, &export].concat(), sources),
        None => module.to_vec(),
    }
}

#[test]
fn each_folder_imports_only_those_that_it_may() {
    let (sources, mut wrong) = (sources(), Vec::new());
    let folders = BTreeSet::from_iter(sources.keys().map(|module| module[0].as_str()));
    assert_eq!(folders, FOLDERS.map(|(folder, _)| folder).into());
    for (module, code) in &sources {
        let (own, allowed) = FOLDERS.iter().find(|(folder, _)| *folder == module[0]).unwrap();
        let is_forbidden = |path: &Module| path[0] != *own && !allowed.contains(&&*path[0]);
        let forbidden = imports(module, code).into_iter().filter(is_forbidden);
        wrong
            .extend(forbidden.map(|path| format!("{} uses {}", module.join("/"), path.join("::"))));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_scheduler_imports_another() {
    let sources = sources();
    let is_scheduler = |folder: &[String]| {
        sources.get(folder).is_some_and(|code| code.contains("pub const SCHEDULER"))
    };
    for (module, code) in
        sources.iter().filter(|(module, _)| module.get(..2).is_some_and(is_scheduler))
    {
        for path in
            imports(module, code).iter().filter(|path| path.get(..2).is_some_and(is_scheduler))
        {
            assert_eq!(path[1], module[1], "{module:?} uses {path:?}");
        }
    }
}

/// A folder's `mod.rs` and the files below it count as one whole.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = sources();
    let mut edges = BTreeSet::new();
    for (module, code) in &sources {
        let files = imports(module, code).into_iter().map(|path| file_of(&path, &sources));
        let others = files.filter(|file| !file.starts_with(module) && !module.starts_with(file));
        edges.extend(others.map(|file| (module.join("/"), file.join("/"))));
    }
    assert!(edges.contains(&("node/spool/record".into(), "node/spool/holder".into())));
    // What is left once every file that imports nothing has been taken away, over and over, is in a
    // circle or leads to one.
    loop {
        let importers = BTreeSet::from_iter(edges.iter().map(|(importer, _)| importer.clone()));
        let count = edges.len();
        edges.retain(|(_, imported)| importers.contains(imported));
        if edges.len() == count {
            break;
        }
    }
    assert!(edges.is_empty(), "{edges:?}");
}
