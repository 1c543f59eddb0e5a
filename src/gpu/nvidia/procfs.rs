//! What the kernel module says of each GPU. Unlike NVML, reading these files wakes no GPU.

use std::fs;
use std::path::Path;

use crate::gpu::KernelCard;

/// Every GPU under `/proc/driver/nvidia`, or none if any cannot be made out.
pub fn read(folder: &Path) -> Vec<KernelCard> {
    let card = |gpu: fs::DirEntry| {
        let text = fs::read_to_string(gpu.path().join("information")).ok()?;
        let field = |name: &str| {
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        };
        let minor = field("Device Minor")?.parse().ok()?;
        let instances = fs::read_dir(folder.join(format!("capabilities/gpu{minor}/mig")));
        Some(KernelCard {
            pci: gpu.file_name().to_str()?.parse().ok()?,
            minor,
            uuid: field("GPU UUID").and_then(|uuid| uuid.to_owned().try_into().ok()),
            model: field("Model")?.to_owned(),
            has_mig_instances: instances.is_ok_and(|mut instances| instances.next().is_some()),
        })
    };
    let gpus = fs::read_dir(folder.join("gpus")).into_iter().flatten().flatten();
    gpus.map(card).collect::<Option<_>>().unwrap_or_default()
}

/// Reads the file `version`. The rest of its first line names the user and the host that built
/// the module.
pub fn module_version(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let is_version =
        |word: &&str| word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.');
    let version = line.split_whitespace().find(is_version).unwrap_or("unknown");
    let kind = if line.contains("Open Kernel Module") { "open" } else { "proprietary" };
    format!("{version} {kind}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_modules_version_leaves_out_who_built_it() {
        let open = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  \
            Release Build  (alice@n1.example)  Mon Aug  4\nGCC version:  gcc version 12.2.0\n";
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.120  Fri Sep 13\n";
        let expected = ["580.65.06 open", "550.120 proprietary"];
        assert_eq!([open, closed].map(module_version), expected);
    }

    #[test]
    fn the_padded_lines_are_read_and_a_uuid_may_be_missing() {
        let folder = tempfile::tempdir().unwrap();
        for (pci, minor, uuid) in
            [("0000:3b:00.0", 1, "GPU-b27e"), ("0000:17:00.0", 0, "GPU-????????")]
        {
            let gpu = folder.path().join("gpus").join(pci);
            fs::create_dir_all(&gpu).unwrap();
            let text = format!(
                "Model: \t\t NVIDIA H100\nIRQ:   \t\t 9\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"
            );
            fs::write(gpu.join("information"), text).unwrap();
        }
        fs::create_dir_all(folder.path().join("capabilities/gpu1/mig/gi2")).unwrap();
        let mut cards = read(folder.path());
        cards.sort_by_key(|card| card.minor);
        let shown = cards.iter().map(|card| {
            format!("{} {} {:?} {}", card.pci, card.model, card.uuid, card.has_mig_instances)
        });
        let expected = [
            "00000000:17:00.0 NVIDIA H100 None false",
            "00000000:3B:00.0 NVIDIA H100 Some(GpuUuid(\"GPU-b27e\")) true",
        ];
        assert_eq!(shown.collect::<Vec<_>>(), expected);
    }
}
