//! Which cards a one-GPU job opens on a node with MIG or mixed models.

use std::fs;

use crate::mig_jobs::instance;
use crate::node::*;

const MINORS: [u32; 8] = [4, 5, 6, 7, 0, 1, 2, 3];
const MIXED: &str = "gpu:a100:4,gpu:l40:4";
const WITH_MIG: &str = "gpu:a100:7,gpu:3g.20gb:2";

/// With `MIXED` every second card is an L40. With `WITH_MIG` NVML's card 2 is split. Otherwise that
/// card is for the display.
fn eight_cards(gres: &str, autodetect: &str) -> Node {
    let node = Node::with_minors(&MINORS);
    node.configure(SPARE_CONTROLLER);
    node.slurm_files(&format!("NodeName=n1 Gres={gres}"), &format!("AutoDetect={autodetect}"));
    match gres {
        MIXED => [1, 3, 5, 7].into_iter().for_each(|index| node.set(index, "name", "NVIDIA L40")),
        WITH_MIG => node.set(2, "mig", ["3g.20gb"; 2].as_slice()),
        _ => node.set(2, "name", "NVIDIA T400"),
    }
    node
}

/// Runs a job through the built-in simulator, which has the kernel's list of cards. Returns the minor
/// numbers of the cards that changed, and the NVML indexes of those that were opened.
fn changed_and_opened(node: &Node, job: SlurmJob) -> (Vec<u32>, Vec<usize>) {
    let _ = fs::remove_file(node.path("calls.log"));
    let job = job.asking(S);
    job.simulated_prolog().exits(0);
    let changed = node.minors_in(S);
    job.hook("epilog_slurmd", &format!("--simulate {}", node.folder.display())).exits(0);
    let log = fs::read_to_string(node.path("calls.log")).unwrap();
    (changed, (0..8).filter(|index| log.contains(&format!(" {index}\n"))).collect())
}

fn job(node: &Node, position: u32) -> SlurmJob<'_> {
    node.slurm_job(1, &position.to_string()).with("SLURM_JOB_START_TIME", "1")
}

#[test]
fn only_the_jobs_card_is_opened_and_those_that_shift_slurms_numbers() {
    for (gres, autodetect, minor, opened) in [
        (MIXED, "nvml", 1, &[5][..]),
        (MIXED, "nvidia", 5, &[1]),
        (WITH_MIG, "nvml", 2, &[2, 6]),
        ("gpu:a100:7", "nvml", 2, &[2, 6]),
    ] {
        let node = eight_cards(gres, autodetect);
        assert_eq!(
            changed_and_opened(&node, job(&node, 5)),
            (vec![minor], opened.into()),
            "{gres}"
        );
    }
    let node = eight_cards(WITH_MIG, "nvml");
    let named = job(&node, 5).with("CUDA_VISIBLE_DEVICES", uuid(2));
    assert_eq!(changed_and_opened(&node, named), (vec![2], vec![6]));
    node.configure(&format!("{SPARE_CONTROLLER}\nslurm.gpu_order = 'nvml'"));
    assert_eq!(changed_and_opened(&node, job(&node, 5)), (vec![1], vec![2, 5]));
}

/// The loaded library comes with no kernel's list, so through it every card is opened.
#[test]
fn the_card_is_the_same_as_with_every_card_open_even_if_nvml_is_not_in_pci_order() {
    // The second swap moves card 2 past the cards 3 to 5, which stay where their PCI ids put them.
    for (gres, (a, b)) in [(WITH_MIG, (0, 4)), (WITH_MIG, (2, 6)), ("gpu:a100:7", (2, 6))] {
        let node = eight_cards(gres, "nvml");
        node.edit(|state| state["gpus"].as_array_mut().unwrap().swap(a, b));
        // Without a start time, Slurm is old enough to rank instances among the cards.
        for (position, started) in [(0, "1"), (3, "1"), (6, "1"), (0, ""), (1, ""), (5, "")] {
            let job = || {
                let job = job(&node, position).with("SLURM_JOB_START_TIME", started);
                job.with("CUDA_VISIBLE_DEVICES", "")
            };
            let (changed, _) = changed_and_opened(&node, job());
            assert_eq!(changed, job().cards(), "{gres} {a} {b} {position} {started}");
        }
    }
}

#[test]
fn a_mig_job_opens_only_its_own_card_once_the_instances_have_been_seen() {
    let node = eight_cards(WITH_MIG, "nvml");
    (0..7).for_each(|index| node.set(index, "mig", ["3g.20gb"; 2].as_slice()));
    let opened = |minor| {
        changed_and_opened(&node, job(&node, 5).with("CUDA_VISIBLE_DEVICES", instance(minor, 1))).1
    };
    assert_eq!(opened(4), [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(opened(1), [5]);
    // The card has moved to another slot, so the hint is wrong.
    node.set(5, "pci", "00000000:20:00.0");
    node.set(6, "pci", "00000000:1F:00.0");
    assert_eq!(opened(1).len(), 7);
    assert_eq!(node.history().pop().unwrap()["gpu"], uuid(1));
    assert_eq!(opened(1), [5]);
}
