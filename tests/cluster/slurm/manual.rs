//! The commands of the quick start and of the page on running a site, typed in order on one cluster.
//!
//! A command must print what the page shows, apart from numbers and spacing. `...` stands for any text.

use super::service::WATCHED;
use super::*;

const FOLDER: &str = "/shared/gpumode";

struct Reader {
    cluster: Cluster,
    hook_lines: String,
}

/// The indented blocks of a page, without their indentation.
fn blocks(page: &str) -> Vec<String> {
    let text = fs::read_to_string(repository(page)).unwrap();
    let lines = Vec::from_iter(text.lines());
    let runs = lines.split(|line| !line.is_empty() && !line.starts_with("    "));
    let block = |run: &[&str]| {
        String::from_iter(run.iter().map(|it| format!("{}\n", it.get(4..).unwrap_or(""))))
    };
    runs.map(|run| block(run).trim().to_owned()).filter(|block| !block.is_empty()).collect()
}

/// Each number and each run of spaces becomes one character.
fn shape(text: &str) -> String {
    let is_number = |word: &str| word.contains(|c: char| c.is_ascii_digit());
    let word = |word: &str| match word.chars().all(|c| c.is_ascii_digit() || ".:-%TZ".contains(c)) {
        true if word == "-" || is_number(word) => "0".to_owned(),
        _ => word.to_owned(),
    };
    Vec::from_iter(text.split_whitespace().map(word)).join(" ")
}

fn fits(printed: &str, shown: &str) -> bool {
    let pieces = shown.split("...").map(|piece| glob::Pattern::escape(&shape(piece)));
    glob::Pattern::new(&Vec::from_iter(pieces).join("*").replace("**", "*"))
        .unwrap()
        .matches(&shape(printed))
}

impl Reader {
    fn follow(&self, page: &str) {
        for block in blocks(page) {
            let block = block.replace(FOLDER, &self.cluster.path("site").display().to_string());
            let is_typed =
                |line: &&str| ["n1# ", "login# ", "login$ "].iter().any(|it| line.starts_with(it));
            let lines = Vec::from_iter(block.lines());
            if !is_typed(&lines[0]) {
                self.paste(&block);
                continue;
            }
            for exchange in lines.chunk_by(|_, next| !is_typed(next)) {
                let (prompt, command) = exchange[0].split_once(' ').unwrap();
                self.type_in(prompt, command, &exchange[1..].join("\n"));
            }
        }
    }

    /// What is pasted into a file must be what `setup` prints.
    fn paste(&self, block: &str) {
        let here = self.cluster.folder().display().to_string();
        let printed = self.cluster.instructions("slurm").join("\n");
        let printed = printed
            .replace(FOLDER, &format!("{here}/site"))
            .replace(&format!("={here}/"), "=/usr/bin/");
        assert!(printed.contains(block), "setup does not print {block}");
        if block.starts_with("Prolog=") {
            return edit_site_conf(self.cluster.folder(), |conf| conf + &self.hook_lines);
        }
        for node in ["n1", "n2"] {
            let path = self.cluster.path(&format!("{node}/config.toml"));
            write(&path, fs::read_to_string(&path).unwrap() + block + "\n");
        }
    }

    fn type_in(&self, prompt: &str, command: &str, shown: &str) {
        // packaging/verify-playbook.sh runs these lines, with the package.
        if command.starts_with("dpkg ") {
            return;
        }
        let run = || {
            let ran = match prompt {
                "n1#" => self.cluster.on_n1(&format!("SLURMD_NODENAME=n1 {command}")),
                "login#" => self.cluster.root(command),
                _ => self.cluster.user(command),
            };
            eprintln!("{prompt} {command}\n{}{}", ran.stdout, ran.stderr);
            let status =
                if shown.contains("CRITICAL") { 2 } else { shown.contains("refused").into() };
            ran.status == Some(status) && fits(&ran.stdout, shown)
        };
        // Health checks, epilogs and deliveries go on by themselves, so a question is asked until they have.
        let questions = ["gpumode fleet", "gpumode usage", "gpumode doctor", "sinfo ", "cat "];
        match questions.iter().any(|it| command.starts_with(it)) {
            true => wait_until(&format!("{command} prints what the page shows"), run),
            false => assert!(run(), "{command} does not print what the page shows"),
        }
        // A person would give the nodes a moment to read the new lines.
        for node in ["n1", "n2"].into_iter().filter(|_| command == "scontrol reconfigure") {
            let has_run = || self.cluster.on(node, "test -e /run/gpumode/tallies/slurm.check");
            wait_until("slurmd has run gpumode", || has_run().status == Some(0));
        }
    }
}

/// The cluster starts without gpumode's lines. Its cards are shared, and no two have the same UUID.
fn prepare(folder: &Path) {
    (WATCHED.prepare)(folder);
    edit_site_conf(folder, |conf| {
        let keys = ["Prolog=", "Epilog=", "TaskProlog=", "HealthCheck"];
        let (hooks, rest): (Vec<_>, Vec<_>) = conf
            .split_inclusive('\n')
            .partition(|line| keys.iter().any(|key| line.starts_with(key)));
        write(&folder.join("hook-lines"), hooks.concat());
        rest.concat()
    });
    let [first, second] = ["n1", "n2"].map(|node| Gpus { folder: folder.join(node) });
    for (index, minor) in MINORS.into_iter().enumerate() {
        [&first, &second].iter().for_each(|node| node.set(index, "mode", S));
        second.set(index, "uuid", uuid(minor).replace("b2c3d4", "000002"));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_quick_start_and_the_weeks_work_go_as_their_pages_say() {
    let cluster = Setup { prepare, prolog_flags: "", ..USUAL }.start();
    let hook_lines = fs::read_to_string(cluster.path("hook-lines")).unwrap();
    let reader = Reader { cluster, hook_lines };
    reader.follow("docs/quick-start.md");
    write(&reader.cluster.path("n1/kmsg"), health::FATAL_XID);
    reader.follow("docs/site.md");
    assert!(fs::read_to_string(reader.cluster.path("home/gpus.html")).unwrap().contains("<svg"));
    assert_eq!(reader.cluster.node_states(), ["idle", "idle"]);
    assert_eq!(reader.cluster.n1.modes(), [S; 4]);
}
