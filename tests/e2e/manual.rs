//! The manual and the help, against the code that they describe.

use std::fs;
use std::path::{Path, PathBuf};

use crate::node::*;

fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let within =
        |path: PathBuf| if path.is_dir() { files_in(&path, extension) } else { vec![path] };
    paths
        .flat_map(within)
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .collect()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(repository("").join(path)).unwrap()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for page in [
        files_in(&repository("docs"), "md"),
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(repository).into(),
    ]
    .concat()
    {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{link} in {page:?}");
            let has_heading = || {
                read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{link} in {page:?}");
        }
    }
}

#[test]
fn every_test_that_a_security_claim_names_exists() {
    let sources =
        ["src", "tests"].into_iter().flat_map(|folder| files_in(&repository(folder), "rs"));
    let code: String = sources.map(read).collect();
    let text = read("docs/contributing/claims.md");
    let cells = text.lines().filter_map(|row| row.split('|').nth(2));
    let names: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(!names.is_empty());
    names.iter().for_each(|name| assert!(code.contains(&format!("fn {name}()")), "{name}"));
}

#[test]
fn every_command_has_a_summary_examples_and_a_place_in_the_manual() {
    let (node, manual) = (Node::new(), read("docs/commands.md"));
    let help = node.run("--help").exits(0).stdout;
    let groups = help.lines().skip_while(|line| *line != "For users:");
    let listed =
        groups.take_while(|line| *line != "Options:").filter_map(|it| it.strip_prefix("  "));
    let commands =
        Vec::from_iter(listed.flat_map(|line| line.split("  ").next().unwrap().split(", ")));
    assert!(commands.contains(&"fleet") && commands.contains(&"load-sensor"), "{help}");
    for command in commands {
        node.run(&format!("{command} --help")).exits(0).says("Example");
        assert!(manual.contains(&format!("`{command}")), "{command}");
    }
}
