//! The right card on every layout. The cluster suite checks the main ones against slurmd itself.

use std::fs;

use crate::node::*;

/// NVML's order is nothing like the device files'.
fn shuffled(slurm_conf: &str, gres_conf: &str) -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    node.configure(SPARE_CONTROLLER);
    node.slurm_files(slurm_conf, gres_conf);
    node
}

/// The minor number behind each of Slurm's first `count` GPU numbers.
#[track_caller]
fn order(node: &Node, count: u32) -> Vec<u32> {
    (0..count).flat_map(|position| node.slurm_job(1, &position.to_string()).cards()).collect()
}

#[test]
fn gres_conf_is_read_as_slurm_reads_it() {
    for gres_conf in [
        "Name=gpu File=/dev/nvidia[3,1]",
        "Name=gpu File=/dev/nvidia3,/dev/nvidia1 Count=2",
        "name=GPU file=/dev/nvidia3\nNAME=gpu FILES=\"/dev/nvidia1\"",
        "\u{feff}# a comment\r\n\r\n  Name = gpu \\ # more\r\n\tFile=/dev/nvidia3 # File=/dev/nvidia0\r\nName=gpu File=/dev/nvidia1",
        "NodeName=n[2-10] Name=gpu File=/dev/nvidia0\nNodeName=m1,n[0-1] Name=gpu File=/dev/nvidia[3,1]\nNodeName=n01 Name=gpu File=/dev/nvidia2",
        "Name=nic File=/dev/nvidia0\nName=gpu MultipleFiles=/dev/dri/card1,/dev/nvidia3\nName=gpu File=/dev/nvidia1",
        "AutoDetect=nvml\nNodeName=n1 AutoDetect=off Name=gpu File=/dev/nvidia[3,1]\nNodeName=n2 AutoDetect=rsmi",
    ] {
        assert_eq!(order(&shuffled("", gres_conf), 2), [3, 1], "{gres_conf}");
    }
}

#[test]
fn includes_start_from_slurm_confs_folder_and_know_the_cluster() {
    let node = shuffled(
        "",
        "Name=gpu File=/dev/nvidia3\nINCLUDE more/%c.conf\nName=gpu File=/dev/nvidia2",
    );
    make_folder(&node.path("more"));
    write(&node.path("more/test.conf"), "include last.conf\nName=gpu File=/dev/nvidia0");
    write(&node.path("last.conf"), "Name=gpu File=/dev/nvidia1");
    assert_eq!(order(&node, 4), [3, 1, 0, 2]);
}

#[test]
fn slurm_conf_orders_the_types_and_cuts_their_counts() {
    let gres_conf = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=B File=/dev/nvidia[2-3]";
    for (slurm_conf, minors) in [
        ("NodeName=n1 Gres=gpu:b:2,gpu:A:2", &[2, 3, 0, 1][..]),
        ("NodeName=n1 Gres=nic:1,gpu:a:1(S:0,1),gpu:b:no_consume:2", &[0, 2, 3]),
        (
            "NodeName=DEFAULT Gres=gpu:b,gpu:a\nnodename=n[1-4] CPUs=8\nNodeName=n5 Gres=gpu:4",
            &[2, 0],
        ),
        ("NodeName=n1 Gres=gpu:3", &[0, 1, 2]),
    ] {
        assert_eq!(
            order(&shuffled(slurm_conf, gres_conf), minors.len() as u32),
            minors,
            "{slurm_conf}"
        );
    }
}

#[test]
fn autodetect_sorts_the_cards_that_the_configuration_keeps() {
    for (slurm_conf, gres_conf, minors) in [
        ("", "AutoDetect=nvml", &[2, 3, 0, 1][..]),
        ("NodeName=n1 Gres=gpu:a100:4", "autodetect=NVML", &[2, 3, 0, 1]),
        ("NodeName=n1 Gres=gpu:3", "AutoDetect=nvml", &[2, 0, 1]),
        ("NodeName=n1 Gres=gpu:2", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[1,3]", &[3, 1]),
        ("NodeName=n1 Gres=gpu:4", "AutoDetect=off\nNodeName=n1 AutoDetect=nvidia", &[0, 1, 2, 3]),
    ] {
        assert_eq!(
            order(&shuffled(slurm_conf, gres_conf), minors.len() as u32),
            minors,
            "{slurm_conf} {gres_conf}"
        );
    }
}

#[test]
fn autodetect_leaves_out_a_display_card_of_another_type() {
    let node = shuffled("NodeName=n1 Gres=gpu:a100:3", "AutoDetect=nvml");
    node.set(0, "name", "NVIDIA T400");
    assert_eq!(order(&node, 3), [3, 0, 1]);
}

#[test]
fn a_slurmd_built_without_nvml_keeps_gres_confs_order_despite_autodetect() {
    let node =
        shuffled("NodeName=n1 Gres=gpu:4", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]");
    assert_eq!(node.slurm_job(1, "0").with("ROCR_VISIBLE_DEVICES", "0").cards(), [0]);
    assert_eq!(node.slurm_job(1, "0").cards(), [2]);
}

#[test]
fn a_lost_gpu_does_not_shift_the_others_but_a_vanished_one_stops_everything() {
    for (config, gres_conf) in [("", "AutoDetect=nvml"), ("slurm.gpu_order = 'nvml'", "")] {
        let node = shuffled("NodeName=n1 Gres=gpu:4", gres_conf);
        node.configure(config);
        node.set(0, "state", "lost");
        assert_eq!(node.slurm_job(1, "1").cards(), [3]);
        node.edit(|state| drop(state["gpus"].as_array_mut().unwrap().remove(0)));
        node.slurm_job(1, "1").faults_with("not those that Slurm was configured with");
    }
}

#[test]
fn a_site_can_give_the_order_itself() {
    let node = shuffled("", "nonsense");
    let list = format!("['{}', '0000:1a:00.0', '/dev/nvidia0', 1]", uuid(1));
    for (gpu_order, minors) in [
        ("'NVML'", [2, 3, 0, 1]),
        ("'minor'", [0, 1, 2, 3]),
        (&list, [1, 2, 0, 3]),
        ("'3,0-2'", [1, 2, 3, 0]),
    ] {
        node.configure(&format!("[slurm]\ngpu_order = {gpu_order}"));
        assert_eq!(order(&node, 4), minors, "{gpu_order}");
    }
    node.slurm_job(1, "4").meets_doubt("slurm.gpu_order gives this node only 4");
}

#[test]
fn without_vendor_variables_the_numbers_are_enough() {
    let node = shuffled("", "Name=gpu File=/dev/nvidia[1-3] Flags=no_gpu_env");
    assert_eq!(node.slurm_job(1, "0,2").with("CUDA_VISIBLE_DEVICES", "").cards(), [1, 3]);
}

#[test]
fn when_the_list_is_in_doubt_nothing_changes() {
    for (gres_conf, gpus, cause) in [
        (
            "Name=gpu File=/dev/nvidia[0-1]",
            "1,2",
            "Slurm gave it GPU 2, but gres.conf gives this node only 2",
        ),
        ("NodeName=n2 Name=gpu File=/dev/nvidia[0-3]", "0", "only 0"),
        ("Name=gpu File=/dev/gpu0", "0", "\"/dev/gpu0\", which is no /dev/nvidiaN"),
        ("\nName=gpu File=/dev/nvidia[0-3", "0", "gres.conf line 2"),
        ("Name gpu", "0", "is not of the form Key=value"),
        ("Include gres.conf", "0", "nested more than 16 deep"),
        ("Include absent.conf", "0", "absent.conf: No such file"),
        ("Name=gpu File=/dev/nvidia[0-3]", "all", "is not a list of numbers"),
    ] {
        shuffled("", gres_conf).slurm_job(1, gpus).meets_doubt(cause);
    }
    let node = Node::new();
    fs::remove_file(node.path("gres.conf")).unwrap();
    node.slurm_job(1, "0").meets_doubt("gres.conf: No such file");
}

#[test]
fn other_vendors_gpus_are_left_alone_without_loading_nvml() {
    for gres_conf in [
        "AutoDetect=rsmi",
        "Name=gpu File=/dev/dri/renderD[128-131]",
        "AutoDetect=nvml\nName=gpu File=/dev/dri/renderD[128-129]",
    ] {
        let node = shuffled("", gres_conf);
        node.configure("a broken configuration");
        let job = node.slurm_job(1, "0,1").asking("typo");
        job.prolog().says_nothing();
        job.task_prolog().says_nothing();
        job.epilog().says_nothing();
        assert_eq!(node.calls(""), 0);
    }
}

#[test]
fn mig_instances_in_gres_conf_take_a_position_each_and_are_skipped() {
    let node = shuffled(
        "",
        "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[21-22]
         Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[30-31]
         Name=gpu File=/dev/nvidia[1-3]",
    );
    assert_eq!(node.slurm_job(1, "1,2").cards(), [1]);
    let (asking, content) = (node.slurm_job(1, "0").asking(S), node.slurm_job(2, "1"));
    asking.prolog().exits(0);
    asking.task_prolog().exits(0).says("it is a MIG instance");
    content.prolog().exits(0);
    content.task_prolog().says_nothing();
}

#[test]
fn detected_mig_instances_come_last_or_among_the_others_by_release() {
    let node = shuffled("NodeName=n1 Gres=gpu:a100:3,gpu:3g.20gb:2", "AutoDetect=nvml");
    node.set(0, "mig", ["3g.20gb"; 2].as_slice());
    let old = |gpus, visible| node.slurm_job(1, gpus).with("CUDA_VISIBLE_DEVICES", visible);
    let new = |gpus, visible| old(gpus, visible).with("SLURM_JOB_START_TIME", "1");
    let older_form = format!("MIG-{}/1/0,3", uuid(2));

    assert_eq!(new("0,4", "0,MIG-5c89852c").cards(), [3]);
    assert_eq!(new("2,3", "").cards(), [1]);
    assert_eq!(old("0,3", &older_form).cards(), [0]);
    assert_eq!(old("0", "MIG-5c89852c").cards(), [0; 0]);
    new("0,2", "MIG-5c89852c,2").meets_doubt("not those that Slurm was configured with");
}

#[test]
fn inside_the_jobs_cgroup_device_files_and_uuids_still_work() {
    for state in ["hidden", "denied"] {
        let node = shuffled("", "Name=gpu File=/dev/nvidia[0-3]");
        [0, 1, 2].into_iter().for_each(|index| node.set(index, "state", state));
        assert_eq!(node.slurm_job(1, "1").cards(), [1]);
        assert_eq!(node.slurm_job(1, "1").with("CUDA_VISIBLE_DEVICES", uuid(1)).cards(), [1]);
    }
}

#[test]
fn inside_the_jobs_cgroup_an_nvml_index_is_never_taken_at_its_word() {
    for (config, state) in [("", "hidden"), ("", "denied"), ("slurm.gpu_order = 'nvml'", "hidden")]
    {
        let node = shuffled("NodeName=n1 Gres=gpu:4", "AutoDetect=nvml");
        node.configure(config);
        [0, 2].into_iter().for_each(|index| node.set(index, "state", state));
        // Only the built-in simulator can pretend to the kernel's side of a cgroup.
        let prolog = |gpus| node.slurm_job(1, gpus).asking(S).simulated_prolog();
        prolog("1").exits(0).says("refused").says("a device cgroup hides some GPUs");
        assert_eq!(node.calls(SET), 0);
        prolog("1,3").says_nothing();
        assert_eq!(node.minors_in(S), [1, 3]);
    }
}

#[test]
fn jobs_add_up_only_on_nodes_that_have_shards_or_mps() {
    let files = "Name=gpu File=/dev/nvidia[0-3]\n";
    for (slurm_conf, more, holders) in [
        ("", "", [1, 1]),
        ("", "Name=shard Count=8", [2, 2]),
        ("NodeName=n1 Gres=gpu:4,mps:400", "", [2, 2]),
        ("NodeName=n1 Gres=gpu:4,shard:2", "Name=shard Count=2 File=/dev/nvidia1", [2, 2]),
        ("NodeName=n2 Gres=shard:8", "NodeName=n2 Name=shard Count=8", [1, 1]),
    ] {
        let node = shuffled(slurm_conf, &format!("{files}{more}"));
        node.slurm_job(1, "0,1").prolog().exits(0);
        node.slurm_job(2, "0,1")
            .with("CUDA_VISIBLE_DEVICES", format!("{},{}", uuid(0), uuid(1)))
            .prolog()
            .exits(0);
        let count = |minor| node.record(minor)["holders"].as_array().unwrap().len();
        assert_eq!([count(0), count(1)], holders, "{slurm_conf} {more}");
    }
}

#[test]
fn with_flags_nothing_shows_whether_slurmd_can_detect_so_the_orders_must_agree() {
    let gres_conf =
        |files| format!("AutoDetect=nvml\nName=gpu File=/dev/nvidia{files} Flags=nvidia_gpu_env");
    shuffled("", &gres_conf("[0-3]")).slurm_job(1, "0").meets_doubt("nothing shows which");
    assert_eq!(order(&shuffled("", &gres_conf("[2,3,0,1]")), 4), [2, 3, 0, 1]);
}

#[test]
fn a_gpu_that_nvml_no_longer_counts_is_noticed_without_slurm_conf() {
    for config in ["", "slurm.gpu_order = 'nvml'"] {
        let node = shuffled("", "AutoDetect=nvml");
        node.configure(config);
        node.set(0, "state", "vanished");
        node.slurm_job(1, "1").asking(S).simulated_prolog().exits(1).says("check nvidia-smi");
        assert_eq!(node.calls(SET), 0);
    }
}

#[test]
fn inside_a_cgroup_an_unmanaged_card_does_not_stand_in_for_a_lost_one() {
    let node = shuffled("NodeName=n1 Gres=gpu:3", "AutoDetect=nvml");
    for (index, state) in [(0, "lost"), (2, "denied"), (3, "denied")] {
        node.set(index, "state", state);
    }
    node.slurm_job(1, "0").faults_with("may be the job's does not answer");
}

#[test]
fn where_autodetect_finds_no_nvidia_gpu_nothing_is_a_fault() {
    let node = Node::with_minors(&[]);
    node.slurm_files("NodeName=n1 Gres=gpu:4", "AutoDetect=full");
    node.configure("a broken configuration");
    make_folder(&node.path("spool"));
    chmod(&node.path("spool"), 0o777);
    let job = node.slurm_job(1, "0").asking(S);
    job.simulated_prolog().says_nothing();
    job.hook("epilog_slurmd", &format!("--simulate {}", node.folder.display())).says_nothing();
}

#[test]
fn a_job_on_one_gpu_opens_no_other_where_the_kernel_can_identify_it() {
    for (slurm_conf, gres_conf, visible, minor) in [
        ("", "Name=gpu File=/dev/nvidia[0-3]", "1", 1),
        ("NodeName=n1 Gres=gpu:a100:4", "AutoDetect=nvml", "1", 3),
        ("", "AutoDetect=nvidia", "1", 1),
        ("", "AutoDetect=nvml", &uuid(0), 0),
    ] {
        let node = shuffled(slurm_conf, gres_conf);
        let job = node.slurm_job(1, "1").with("CUDA_VISIBLE_DEVICES", visible).asking(S);
        job.simulated_prolog().says_nothing();
        assert_eq!(node.minors_in(S), [minor], "{gres_conf}");
        job.hook("epilog_slurmd", &format!("--simulate {}", node.folder.display())).says_nothing();
        assert_eq!(node.calls("nvmlDeviceGetHandle"), 2, "{gres_conf}");
        node.assert_pristine();
    }
}

#[test]
fn a_file_that_might_declare_shards_and_cannot_be_read_makes_gpus_count_as_shared() {
    let node = shuffled("Include missing.conf", "");
    node.configure("slurm.gpu_order = 'minor'");
    node.slurm_job(1, "0").asking(S).prolog().says_nothing();
    node.slurm_job(2, "0").asking(P).prolog().exits(0).says("another job shares it");
    assert_eq!(node.minors_in(S), [0]);
}
