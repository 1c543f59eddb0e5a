//! The environments that Slurm gives its hooks.

use super::*;

/// Puts a script that records the environment before each hook. Returns `conf` with that change.
pub fn wrap_hooks(sandbox: &Sandbox, conf: String) -> String {
    let folder = sandbox.folder().display();
    make_folder(&sandbox.path("recorded"));
    chmod(&sandbox.path("recorded"), 0o1777);
    let body = format!(
        "name=$SLURM_JOB_ID.$SLURM_SCRIPT_CONTEXT.$(/bin/date +%s%N)
        /usr/bin/sort -z /proc/$$/environ | /usr/bin/tr '\\0' '\\n' >{folder}/recorded/$name
        exec {folder}/gpumode"
    );
    write_script(&sandbox.path("record.sh"), &body);
    ["Prolog", "Epilog", "TaskProlog"].iter().fold(conf, |conf, hook| {
        conf.replace(&format!("\n{hook}={folder}/gpumode"), &format!("\n{hook}={folder}/record.sh"))
    })
}

impl Job<'_> {
    /// One text for each run of the hook, oldest first. `context` is a `SLURM_SCRIPT_CONTEXT`.
    pub fn environments(&self, context: &str) -> Vec<String> {
        let start = self.cluster.path(&format!("recorded/{}.{context}.", self.id));
        let files = fs::read_dir(self.cluster.path("recorded")).unwrap();
        let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        files.retain(|file| file.to_str().unwrap().starts_with(start.to_str().unwrap()));
        files.sort();
        files.iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }

    /// The value that each run of the hook had.
    pub fn variable(&self, context: &str, name: &str) -> Vec<String> {
        let start = format!("{name}=");
        let value = |text: &String| {
            text.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or_default().to_owned()
        };
        self.environments(context).iter().map(value).collect()
    }

    /// If `GPUMODE_CAPTURES` names a folder, writes the environments there as tests/captures has
    /// them.
    pub fn capture(&self, scenario: &str) {
        let Some(folder) = std::env::var_os("GPUMODE_CAPTURES") else { return };
        for (context, hook) in [
            ("prolog_slurmd", "prolog"),
            ("epilog_slurmd", "epilog"),
            ("prolog_task", "taskprolog"),
        ] {
            for (index, text) in self.environments(context).iter().enumerate() {
                let run = if index == 0 { String::new() } else { format!("-run{}", index + 1) };
                let name = format!("{}-{scenario}{run}.{hook}.env", release_name());
                let text = text.replace(self.cluster.folder().to_str().unwrap(), "/srv/slurm");
                write(&Path::new(&folder).join(name), text);
            }
        }
    }
}
