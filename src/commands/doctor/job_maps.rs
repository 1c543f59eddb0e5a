//! Examines the folders of the job maps, and compares their files with the spool.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};

use crate::node::context::RunContext;
use crate::node::job_maps::{self, Comparison, Folder, Reader};
use crate::os::text;
use crate::scheduler::examine::Findings;
use crate::scheduler::examine::permissions::distrust;

const OTHERS_READ_AND_ENTER: u32 = 0o005;

pub fn examine(context: &RunContext, boot_id: &str, findings: &Findings) {
    for (reader, path) in job_maps::folders(context) {
        let folder = match Folder::open(reader, &path) {
            Ok(folder) => folder,
            Err(error) => {
                distrust(reader.key, &error, findings);
                continue;
            }
        };
        let mut warnings = Vec::from_iter(obstacle(reader, &path));
        let Comparison { outdated, unnamed } = job_maps::compare(reader, &folder, context, boot_id);
        let (name, shown, foreign) = (reader.name, path.display(), folder.foreign());
        if !outdated.is_empty() {
            warnings.push((
                format!("{shown} has job maps that are out of date: {}", outdated.join(", ")),
                "run gpumode recover, which writes them again or says why it cannot".to_owned(),
            ));
        }
        if !foreign.is_empty() {
            let names = text::escaped(&foreign.join(", "));
            warnings.push((
                format!("{shown} has job maps that gpumode did not write: {names}"),
                "take the script that writes them out of the prolog, and delete them".to_owned(),
            ));
        }
        for card in unnamed {
            findings.note(format!(
                "{name} is not told of a job on {card}, for lack of a name that it reads"
            ));
        }
        if warnings.is_empty() {
            findings.ok(format!("the job maps for {name} go to {shown}"));
        }
        warnings.into_iter().for_each(|(text, remedy)| findings.warning(text, remedy));
    }
}

/// Returns what is wrong with the folder itself, and the remedy.
fn obstacle(Reader { name, key, .. }: &Reader, path: &Path) -> Option<(String, String)> {
    let nearest = path.ancestors().find(|ancestor| ancestor.exists())?;
    let (shown, elsewhere) = (nearest.display(), format!("set {key} to a folder under /run"));
    let is_closed = |mode: u32| mode & OTHERS_READ_AND_ENTER != OTHERS_READ_AND_ENTER;
    if !nearest.is_dir() {
        Some((format!("{name} gets no job maps, since {shown} is no folder"), elsewhere))
    } else if access(nearest, AccessFlags::W_OK) == Err(Errno::EROFS) {
        Some((format!("{name} gets no job maps, since {shown} is read-only"), elsewhere))
    } else if statfs(nearest).is_ok_and(|found| found.filesystem_type() == NFS_SUPER_MAGIC) {
        Some((format!("{shown} is on NFS, where nodes overwrite each other's job maps"), elsewhere))
    } else if nearest == path && path.metadata().is_ok_and(|found| is_closed(found.mode())) {
        Some((format!("{name} can read {shown} only as root"), format!("chmod a+rx {shown}")))
    } else {
        None
    }
}
