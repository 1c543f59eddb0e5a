//! The instructions. Whatever is to be typed or pasted is indented, and nothing else is.

use super::Setup;
use super::installation::Installation;
use crate::config;

#[derive(Default)]
pub struct Steps {
    paragraphs: Vec<String>,
    numbered: usize,
}

impl Steps {
    pub fn needed(&mut self, what: &str, lines: &[String]) {
        self.numbered += 1;
        self.add(format!("{}. {what}:", self.numbered), lines);
    }

    pub fn optional(&mut self, what: &str, lines: &[String]) {
        self.add(format!("Optional: {what}:"), lines);
    }

    pub fn add(&mut self, heading: String, lines: &[String]) {
        let lines: String = lines.iter().map(|line| format!("\n    {line}")).collect();
        self.paragraphs.push(format!("{heading}\n{lines}"));
    }
}

pub fn text(name: &str, setup: &Setup, here: &Installation, has_files: bool) -> String {
    let (gpumode, hooks) = (here.command(), &here.hooks);
    let mut steps = Steps::default();
    let needs_files = setup.wrapper.is_none() || here.config.is_some();
    let write_files = [format!("{gpumode} setup {name} --dir {hooks}")];
    if needs_files && !has_files {
        steps.needed("Write the hook files", &write_files);
    }
    let mut paths = here.needed_files();
    paths
        .extend(setup.wrapper.filter(|_| needs_files).map(|file| format!("{hooks}/{}", file.name)));
    steps.needed("See that every node that runs jobs, with GPUs or without, has", &paths);
    (setup.needed_steps)(&mut steps, here);
    steps.needed("Check a GPU node, as root", &[format!("{gpumode} doctor --scheduler {name}")]);
    recommend(&mut steps, here);
    if !needs_files && !has_files {
        steps.optional("write the files that the rest needs", &write_files);
    }
    (setup.optional_steps)(&mut steps, here);
    common_options(&mut steps, here);
    steps.paragraphs.join("\n\n")
}

/// docs/quick-start.md has the same lines.
fn recommend(steps: &mut Steps, here: &Installation) {
    let lines = |text: &str| Vec::from_iter(text.lines().map(str::to_owned));
    steps.add(
        "Recommended: to see the whole site from a login node, add an account with the same ids on\n\
         every host. Give it a folder on a shared file system (under root_squash, do that on the\n\
         server). The folder's group sees everyone's jobs:"
            .to_owned(),
        &lines(
            "groupadd --system --gid 861 gpumode\n\
             useradd --system --uid 861 --gid gpumode gpumode\n\
             install -d -o gpumode -g gpumode -m 755 /shared/gpumode",
        ),
    );
    let path = here.config.as_deref().unwrap_or(config::DEFAULT_PATH);
    steps.add(
        format!("Then put this in {path} on every node and login node, and run doctor again:"),
        &lines(
            "site_dir = \"/shared/gpumode\"\n\
             \n\
             [usage]\n\
             accounting = true    # measure each job's busy time and peak memory\n\
             summary = true       # end each job's output with a report",
        ),
    );
}

fn common_options(steps: &mut Steps, here: &Installation) {
    let (binary, bin, hooks) = (&here.binary, here.bin(), &here.hooks);
    steps.optional(
        "to bring the GPUs to their idle state at boot, on every GPU node",
        &[
            format!("cp -n {hooks}/systemd/gpumode-recover.service /etc/systemd/system/"),
            "systemctl enable gpumode-recover".to_owned(),
        ],
    );
    steps.optional(
        "for LBNL Node Health Check, run the first line, and add the second to nhc.conf",
        &[format!("cp -n {hooks}/nhc/gpumode.nhc /etc/nhc/scripts/"), "* || check_gpumode".into()],
    );
    steps.optional(
        "for qgpumode and qgpureset, unless the package has made these links",
        &["qgpumode", "qgpureset"].map(|name| format!("ln -s {binary} {bin}/{name}")),
    );
    steps.optional(
        "to let the group gpuops run those through sudo",
        &[format!("visudo -cf {hooks}/sudo/gpumode && cp -n {hooks}/sudo/gpumode /etc/sudoers.d/")],
    );
}
