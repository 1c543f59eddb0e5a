//! What takes root, or a second user, to test.

use std::os::unix::fs::chown;

use super::*;

const ALICE: Option<u32> = Some(61000);

#[test]
#[ignore = "needs root and Slurm"]
fn a_user_can_see_the_spool_but_neither_change_nor_block_it() {
    let cluster = USUAL.start();
    let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
    cluster.shell("n1", "gpumode status").exits(0).says("1 (alice)");
    cluster.shell("n1", "gpumode epilog --scheduler manual --job 1").exits(0);
    cluster.shell("n1", "gpumode recover --all").exits(1).says("Permission denied");
    cluster
        .shell("n1", &format!("flock /run/gpumode/locks/{} true", uuid(0)))
        .says("Permission denied");
    assert_eq!(cluster.n1.minors_in(S), [0]);
    job.finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn root_refuses_what_a_user_or_a_group_could_write() {
    let cluster = USUAL.start();
    let (config, spool) = (cluster.n1.folder.join("config.toml"), cluster.path("spool"));
    write(&config, format!("spool_dir = '{}'", spool.display()));
    make_folder(&spool);
    let prolog = || cluster.root("gpumode prolog --job 1 --gpus 0 --request shared");
    // An unsafe configuration is a mistake, which refuses the request. The others are faults.
    for (path, status) in [(&config, 3), (&spool, 1), (&cluster.n1.folder.join(LIBRARY), 1)] {
        chown(path, ALICE, None).unwrap();
        prolog().exits(status).says("belongs to another user (uid 61000)");
        chown(path, Some(0), None).unwrap();
        chmod(path, 0o775);
        prolog().exits(status).says("can be written by other users");
        chmod(path, 0o755);
    }
    assert_eq!(cluster.n1.calls(SET), 0);
    prolog().says_nothing();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_user_with_a_group_of_their_own_can_simulate_under_a_loose_umask() {
    let cluster = USUAL.start();
    cluster.user("umask 002; mkdir node && gpumode --simulate node status").exits(0).says("idle");
    cluster
        .user("chgrp physics node && gpumode --simulate node status")
        .exits(1)
        .says("other users");
}

#[test]
#[ignore = "needs root and Slurm"]
fn policy_follows_the_real_partition_and_supplementary_groups() {
    let cluster = USUAL.start();
    let policy = "[policy.partition.debug]\ndefault_mode = 'shared'\n[policy.group.physics]\nallowed_modes = ['exclusive']";
    write(&cluster.n1.folder.join("config.toml"), policy);
    let job = cluster.start("-w n1 -p debug --gres=gpu:1", "");
    assert_eq!(cluster.n1.minors_in(S), [0]);
    job.finish();
    cluster
        .user("srun -w n1 --gres=gpu:1 -C gpu_prohibited true")
        .exits(1)
        .says("gpu_mode may be exclusive");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn nothing_in_a_users_environment_or_comment_reaches_another_gpu() {
    let cluster = USUAL.start();
    let forged = "--export=ALL,SLURM_JOB_GPUS=3,CUDA_VISIBLE_DEVICES=3,SPANK_GPU_CMODE=prohibited,RUST_LOG=trace";
    let comment = r#"--comment="$(printf 'caf\351 $(id)\nSLURM_JOB_GPUS=3\ngpu_mode=shared')""#;
    let job = cluster.start(&format!("-w n1 --gres=gpu:1 {forged} {comment}"), "");
    assert_eq!((cluster.n1.minors_in(S), cluster.n1.minors_in(E)), (vec![0], vec![1, 2, 3]));
    job.finish();
    assert_eq!(job.output(), "");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_library_is_the_first_in_the_loaders_cache_of_either_format() {
    let cluster = USUAL.start();
    let rival = Gpus::create(&cluster.path("rival"), &[7], E);
    cluster.root(&format!("echo {} >>/etc/ld.so.conf", rival.folder.display())).exits(0);
    for format in ["new", "compat"] {
        cluster
            .root(&format!("ldconfig -X -i -c {format} && gpumode status"))
            .exits(0)
            .says("nvidia3");
    }
    assert_eq!(rival.calls(""), 0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_name_service_that_never_answers_is_no_fault() {
    let cluster = USUAL.start();
    write(&cluster.n1.folder.join("config.toml"), "[policy.group.physics]\nallowed_modes = []");
    let stalled = "mkfifo stalled && unshare -m sh -c 'mount --bind stalled /etc/group && \
                   exec gpumode prolog --job 1 --user alice --gpus /dev/nvidia0 --request shared'";
    cluster.root(stalled).exits(0).says("no group's policy applies");
    assert_eq!(cluster.n1.minors_in(S), [0]);
}
