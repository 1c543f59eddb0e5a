//! Which card one of Slurm's numbers means, and when that is in doubt.

use super::harness::*;

const AS_ROCM: &str = "Name=gpu File=/dev/dri/renderD[128,136,144,152]";
const BY_PCI: &str = "Name=gpu File=/dev/dri/renderD[144,152,136,128]";
const RSMI: &str = "AutoDetect=rsmi";
const OTHER_CARD: &str = "may run on another card";

fn configure(node: &AmdNode, gres_conf: &str, constrains: bool) {
    let plugins = node.folder.display();
    node.slurm_files(
        &format!("PluginDir={plugins}\nTaskPlugin=task/cgroup\nNodeName=n1 Gres=gpu:4"),
        gres_conf,
    );
    let answer = if constrains { "yes" } else { "no" };
    write(&node.path("cgroup.conf"), format!("ConstrainDevices={answer}"));
}

/// A slurmd that has detected its cards sets only ROCm's variable.
fn job<'n>(node: &'n AmdNode, numbers: &str) -> SlurmJob<'n> {
    let gres_conf = std::fs::read_to_string(node.path("gres.conf")).unwrap();
    let of_cuda = if gres_conf.contains(RSMI) { "" } else { numbers };
    let job = node.slurm_job(1, numbers).with("ROCR_VISIBLE_DEVICES", numbers);
    job.with("CUDA_VISIBLE_DEVICES", of_cuda).with("SLURM_JOB_COMMENT", "gpu_power=300")
}

/// Returns the cards that a job with these numbers has capped, or what it was refused with.
fn capped(node: &AmdNode, numbers: &str) -> Result<Vec<usize>, String> {
    let (job, before) = (job(node, numbers), node.tree.watts());
    job.prolog().exits(0);
    let (watts, told) = (node.tree.watts(), job.task_prolog());
    job.epilog().exits(0);
    assert!(told.status == Some(0) || watts == before, "a refused job has changed a card");
    assert_eq!(node.tree.watts(), before);
    let cards = (0..watts.len()).filter(|card| watts[*card] == 300).collect();
    if told.status == Some(0) { Ok(cards) } else { Err(told.stdout + &told.stderr) }
}

#[test]
fn a_number_gives_its_card_where_rocm_agrees_or_a_cgroup_leaves_no_choice() {
    for (gres_conf, constrains, card) in [
        (AS_ROCM, false, 1),
        ("Name=gpu File=/dev/dri/card[1,9,17,25]", false, 1),
        ("AutoDetect=nvml\nName=gpu File=/dev/dri/renderD[128,136,144,152]", false, 1),
        (BY_PCI, true, 3),
        (RSMI, true, 3),
        ("AutoDetect=rsmi\nName=gpu File=/dev/dri/renderD[128,136,144,152]", true, 3),
    ] {
        let node = mi300x("");
        configure(&node, gres_conf, constrains);
        assert_eq!(capped(&node, "1"), Ok(vec![card]), "{gres_conf}");
    }
    let node = AmdNode::new(Model::Mi300x, &IN_ORDER, "");
    configure(&node, RSMI, false);
    assert_eq!(capped(&node, "0,2"), Ok(vec![0, 2]));
}

#[test]
fn elsewhere_nothing_changes_unless_the_job_has_the_same_cards_in_either_order() {
    for (gres_conf, constrains) in [
        (RSMI, false),
        (BY_PCI, false),
        // A cgroup that bars these files does not keep ROCm from any card.
        ("Name=gpu File=/dev/dri/card[17,25,9,1]", true),
    ] {
        let node = mi300x("");
        configure(&node, gres_conf, constrains);
        assert!(capped(&node, "1").unwrap_err().contains(OTHER_CARD), "{gres_conf}");
        job(&node, "1").with("SLURM_JOB_COMMENT", "").prolog().exits(0);
        node.run("check").exits(1).says(OTHER_CARD);
        assert_eq!(capped(&node, "0,1,2,3"), Ok(vec![0, 1, 2, 3]));
    }
}

#[test]
fn autodetect_is_in_doubt_where_an_old_library_or_a_display_chip_may_change_the_list() {
    let (old, with_chip) = (mi250x(""), mi300x(""));
    with_chip.tree.add_chip("0000:07:00.0", ["0x1002", "0x164e", "0x030000"]);
    write(&with_chip.path("sys/bus/pci/drivers/amdgpu/0000:07:00.0"), "");
    for node in [old, with_chip] {
        configure(&node, RSMI, true);
        assert!(capped(&node, "0,1").unwrap_err().contains("in which order slurmd has listed"));
    }
}

#[test]
fn the_sites_list_of_cards_counts_and_its_order_for_nvidias_does_not() {
    for (order, card) in
        [("'minor'", 1), ("'3,2,1,0'", 1), ("['63:00.0', '03:00.0', '43:00.0', '26:00.0']", 2)]
    {
        let node = mi300x(&format!("slurm.gpu_order = {order}"));
        configure(&node, AS_ROCM, false);
        assert_eq!(capped(&node, "1"), Ok(vec![card]), "{order}");
    }
}

#[test]
fn a_missing_card_is_a_fault_and_never_shifts_a_number_onto_another() {
    for (gres_conf, number) in [(RSMI, "3"), (AS_ROCM, "2")] {
        let node = mi300x("");
        configure(&node, gres_conf, true);
        node.tree.unbind(2);
        job(&node, number).prolog().exits(1);
        assert_eq!(node.tree.watts(), IDLE);
    }
}

#[test]
fn doctor_shows_each_number_or_says_what_to_set_and_its_advice_works() {
    let node = mi300x("");
    let doctor = || {
        node.run(&format!("doctor --scheduler slurm --node n1 --home {}", node.folder.display()))
    };
    configure(&node, RSMI, false);
    let advice = "AutoDetect=off and File=/dev/dri/renderD[128,136,144,152]";
    doctor().says(OTHER_CARD).says("ConstrainDevices=yes").says(advice);
    configure(&node, &format!("NodeName=n1 Name=gpu {}", advice.replace("and ", "")), false);
    let said = doctor().says("has 4 GPUs, numbered as below").stdout;
    let row = said.lines().find(|line| line.contains("renderD136")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().take(2)), ["1", "2"]);
}

#[test]
fn the_exporter_learns_the_name_of_the_jobs_cluster() {
    let node = mi300x("usage.amd_exporter_dir = '/run/exporter'");
    configure(&node, AS_ROCM, false);
    job(&node, "0").prolog().says_nothing();
    let map = std::fs::read_to_string(node.path("amd-exporter/3")).unwrap();
    assert!(map.contains(r#""SLURM_CLUSTER_NAME":"Test""#), "{map}");
}
