//! Default and allowed modes, and their overrides.

use nix::unistd::{Group, User, getuid};

use crate::node::*;

#[test]
fn the_default_mode_is_for_jobs_that_ask_for_nothing() {
    let node = Node::new();
    node.configure("[policy]\ndefault_mode = 'shared'");
    node.prolog(1, "0", "").says_nothing();
    node.prolog(2, "1", P).says_nothing();
    assert_eq!(node.modes(), [S, P, E, E]);
}

#[test]
fn a_refusal_says_what_is_allowed_and_changes_nothing() {
    let node = Node::new();
    node.configure("[policy]\ndefault_mode = 'shared'\nallowed_modes = ['shared', 'exclusive']");
    node.prolog(1, "0", P)
        .exits(3)
        .says("prohibited is not allowed for this job; gpu_mode may be shared or exclusive");
    node.prolog(1, "0", "typo")
        .exits(3)
        .says(r#""typo" is not a GPU mode; gpu_mode may be shared or exclusive"#);
    node.prolog(1, "0", "shared,gpu_power=300")
        .exits(3)
        .says("this job may not ask for any power cap");
    node.configure("policy.allowed_modes = []");
    node.prolog(1, "0", S).exits(3).says("may not ask for any mode");
    node.assert_pristine();
}

#[test]
fn a_user_beats_a_group_which_beats_a_partition_key_by_key() {
    let node = Node::new();
    node.configure(
        "policy.allowed_modes = ['exclusive']
         policy.partition.debug = { default_mode = 'shared', allowed_modes = ['shared'] }
         policy.group.700.default_mode = 'prohibited'
         policy.user.bob.default_mode = 'exclusive'",
    );
    let job = |partition, gid, user| {
        node.slurm_job(1, "0")
            .with("SLURM_JOB_PARTITION", partition)
            .with("SLURM_JOB_GID", gid)
            .with("SLURM_JOB_USER", user)
    };
    for (job, default) in [
        (job("debug", "1", "alice"), S),
        (job("debug", "700", "alice"), P),
        (job("debug", "700", "bob"), E),
    ] {
        job.prolog().exits(0);
        assert_eq!(node.modes()[0], default);
        job.asking(E).prolog().says("gpu_mode may be shared");
    }
    job("main", "700", "bob").asking(S).prolog().says("gpu_mode may be exclusive");
}

#[test]
fn of_a_users_groups_the_one_written_first_wins() {
    let user = User::from_uid(getuid()).unwrap().expect("the tests' user has a name");
    let group = Group::from_gid(user.gid).unwrap().unwrap().name;
    let node = Node::new();
    let by_name = format!("[policy.group.'{group}']\ndefault_mode = 'shared'\n");
    let by_number = "[policy.group.61000]\ndefault_mode = 'prohibited'\n";
    let unknown = "[policy.group.no-such-group]\ndefault_mode = 'exclusive'\n";
    for (tables, mode) in [([unknown, &by_name, by_number], S), ([unknown, by_number, &by_name], P)]
    {
        node.configure(&tables.concat());
        node.slurm_job(1, "0").with("SLURM_JOB_USER", &user.name).prolog().exits(0);
        assert_eq!(node.modes()[0], mode);
    }
}

#[test]
fn the_manual_scheduler_takes_its_queue_from_the_command_line() {
    let node = Node::new();
    node.configure("[policy.queue.'all.q']\ndefault_mode = 'shared'");
    node.run("prolog --job 1 --gpus 0 --queue all.q").says_nothing();
    node.run("prolog --job 2 --gpus 1 --queue other.q").says_nothing();
    assert_eq!(node.modes(), [S, E, E, E]);
}

#[test]
fn a_refusal_names_the_strongest_rule_that_sets_the_key() {
    let node = Node::new();
    let rules = ["user.bob", "group.700", "account.physics", "qos.high", "partition.\"a.b\""];
    for first in 0..rules.len() {
        let tables = rules[first..].iter().map(|rule| format!("{rule}.allowed_modes = []\n"));
        node.configure(&format!("[policy]\nallow_mps = false\n{}", tables.collect::<String>()));
        let job = || {
            node.slurm_job(1, "0")
                .with("SLURM_JOB_USER", "bob")
                .with("SLURM_JOB_GID", "700")
                .with("SLURM_JOB_ACCOUNT", "physics")
                .with("SLURM_JOB_QOS", "high")
                .with("SLURM_JOB_PARTITION", "a.b")
        };
        job().asking(S).prolog().says(&format!("any mode under [policy.{}]", rules[first]));
        job().with("SLURM_JOB_COMMENT", "gpu_mps=yes").prolog().says("only be no under [policy]");
    }
}

#[test]
fn an_account_matches_in_any_case() {
    let node = Node::new();
    node.configure("policy.account.Physics.default_mode = 'shared'");
    node.run("prolog --job 1 --gpus 0 --account physics").says_nothing();
    node.run("prolog --job 2 --gpus 1 --account other").says_nothing();
    assert_eq!(node.modes(), [S, E, E, E]);
}
