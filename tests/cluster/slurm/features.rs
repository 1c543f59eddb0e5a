//! `gpumode features` against a real controller.

use super::*;

const MODES: &str = "gpu_shared,gpu_exclusive,gpu_prohibited";
const FACTS: &str = "gpu_model_a100,gpu_mem_80gb,gpu_cc_9.0";

fn edit(folder: &Path, file: &str, change: impl FnOnce(String) -> String) {
    write(&folder.join(file), change(fs::read_to_string(folder.join(file)).unwrap_or_default()));
}

fn install_health_check(folder: &Path) {
    let here = folder.to_str().unwrap();
    let script = fs::read_to_string(repository("hooks/slurm/health-check.sh")).unwrap();
    write(&folder.join("health-check.sh"), script.replace("/usr/bin", here));
    chmod(&folder.join("health-check.sh"), 0o755);
    edit(folder, "etc/site.conf", |conf| {
        let program = |name| format!("HealthCheckProgram={here}/{name}");
        conf.replace("Features=a100", "Features=gpu_direct,gpu_mem_16gb")
            .replace(&program("gpumode"), &program("health-check.sh"))
            .replace("HealthCheckInterval=300", "HealthCheckInterval=2")
    });
    for node in ["n1", "n2"] {
        let config = format!("[features]\nslurm_conf = '{here}/etc/slurm.conf'\n");
        write(&folder.join(node).join("config.toml"), config + "weight_mask = '1CGM'\n");
    }
}

impl Cluster {
    fn shown(&self, node: &str, field: &str) -> String {
        let printed = self.root(&format!("scontrol show node {node}")).exits(0).stdout;
        let start = format!("{field}=");
        printed.split_whitespace().find_map(|word| word.strip_prefix(&start)).unwrap().to_owned()
    }

    #[track_caller]
    fn await_active(&self, node: &str, features: &str) {
        wait_until(features, || self.shown(node, "ActiveFeatures") == features);
    }

    /// As the controller counts them.
    fn node_updates(&self) -> Option<String> {
        let statistics = self.root("sdiag").exits(0).stdout;
        let line = statistics.lines().find(|line| line.contains("REQUEST_UPDATE_NODE"))?;
        line.split_whitespace().find(|word| word.starts_with("count:")).map(Into::into)
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_health_check_keeps_features_true_and_jobs_follow_them() {
    let cluster = Setup { prepare: install_health_check, ..USUAL }.start();
    let healthy = format!("gpu_direct,{FACTS},{MODES}");
    cluster.await_active("n1", &healthy);
    cluster.await_active("n2", &healthy);
    assert_eq!(cluster.shown("n1", "AvailableFeatures"), healthy);
    let place = "srun --gres=gpu:1 -C 'gpu_cc_9.0&gpu_shared' printenv SLURMD_NODENAME";
    assert_eq!(cluster.user(place).exits(0).stdout, "n1\n");
    cluster.assert_settles();

    cluster.n1.set(2, "state", "lost");
    cluster.await_active("n1", "gpu_direct");
    assert_eq!(cluster.shown("n1", "Weight"), "1476");
    wait_until("n1 is drained too", || cluster.node_states() == ["drain", "idle"]);
    assert_eq!(cluster.user(place).exits(0).stdout, "n2\n");
    cluster.n1.set(2, "state", "ok");
    cluster.await_active("n1", &healthy);
    wait_until("n1 is resumed", || cluster.node_states() == ["idle", "idle"]);

    let (updates, checks) = (cluster.node_updates(), cluster.n1.calls(INIT));
    wait_until("three more checks have run", || cluster.n1.calls(INIT) > checks + 3);
    assert_eq!(cluster.node_updates(), updates);

    // This puts back what slurm.conf says.
    cluster.root("scontrol reconfigure").exits(0);
    wait_until("the features are set again", || cluster.node_updates() != updates);
    cluster.await_active("n1", &healthy);
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_plainer_node_fills_first() {
    let cluster = Setup { prepare: install_health_check, ..USUAL }.start();
    let place = "srun --gres=gpu:1 printenv SLURMD_NODENAME";
    for (plain, gpus, capability) in [("n2", &cluster.n2, (8, 0)), ("n1", &cluster.n1, (7, 0))] {
        (0..4).for_each(|index| gpus.set(index, "compute_capability", json!(capability)));
        let weight = if plain == "n2" { "1456" } else { "1436" };
        wait_until("both nodes are weighed", || {
            cluster.shown(plain, "Weight") == weight && cluster.shown("n1", "Weight") != "1"
        });
        assert_eq!(cluster.user(place).exits(0).stdout.trim(), plain);
        cluster.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_hung_driver_withdraws_even_a_nodes_only_features() {
    let prepare = |folder: &Path| {
        let theirs = format!(" Features=a100,{MODES}");
        edit(folder, "etc/site.conf", |conf| conf.replace(&theirs, ""));
        write(&folder.join("n1/config.toml"), "timeout_seconds = 8");
    };
    let cluster = Setup { prepare, ..USUAL }.start();
    let apply = "gpumode features --apply --node n1";
    cluster.user(apply).exits(1).says("Invalid user id");
    cluster.root("gpumode features --apply --node n9").exits(1).says("n9 not found");
    cluster.root(apply).exits(0);
    assert_eq!(cluster.shown("n1", "ActiveFeatures"), format!("{FACTS},{MODES}"));
    assert_eq!(cluster.shown("n1", "Weight"), "1");

    cluster.n1.quirk(INIT, None, "hang");
    cluster.root(apply).exits(1).says("n1 offers no GPU features: no answer from the NVIDIA");
    assert_eq!(cluster.shown("n1", "ActiveFeatures"), "");
    cluster.user("sbatch -C gpu_model_a100 --wrap true").exits(1);
    cluster.n1.mend();
    cluster.root(apply).exits(0);
    cluster.root(apply).exits(0).says("Nothing to do.");
    cluster.user("srun -C gpu_model_a100 printenv SLURMD_NODENAME").exits(0).says("n1");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_cluster_runs_on_the_printed_lines() {
    let prepare = |folder: &Path| {
        let gpus = Gpus { folder: folder.join("n1") };
        gpus.set(3, "name", "Tesla T4");
        write(&folder.join("n1/config.toml"), "features.weight_mask = 'CG'");
        let print = |option| {
            let mut command = std::process::Command::new(BINARY);
            command.args(["features", "--node=n1", option, "--simulate"]).arg(&gpus.folder);
            Ran::from(command.output().unwrap()).exits(0).stdout
        };
        edit(folder, "etc/gres.conf", |conf| format!("NodeName=n2 {conf}{}", print("--gres-conf")));
        let by_hand = format!("Gres=gpu:4 Features=a100,{MODES}\n");
        let printed = print("--slurm-conf").replace("NodeName=n1 ", "");
        edit(folder, "etc/site.conf", |conf| conf.replacen(&by_hand, &printed, 1));
    };
    let cluster = Setup { prepare, ..USUAL }.start();
    cluster.root("gpumode features --apply --node n1").exits(0).says("Nothing to do.");
    for (kind, minors) in [("t4:1", vec![1]), ("a100:3", vec![0, 2, 3])] {
        let job = cluster.start(&format!("--gres=gpu:{kind} -C 'gpu_model_t4&gpu_shared'"), "");
        assert_eq!(cluster.n1.minors_in(S), minors);
        job.finish();
    }
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn under_node_features_helpers_the_node_is_read_back() {
    let prepare = |folder: &Path| {
        write(&folder.join("helper"), "#!/bin/sh\necho quiet\n");
        chmod(&folder.join("helper"), 0o755);
        let helpers = format!("Feature=quiet Helper={}/helper\n", folder.display());
        write(&folder.join("etc/helpers.conf"), helpers);
        edit(folder, "etc/site.conf", |conf| conf + "NodeFeaturesPlugins=node_features/helpers\n");
    };
    let cluster = Setup { prepare, ..USUAL }.start();
    let apply = "gpumode features --apply --node n1";
    cluster.root(apply).exits(0);
    cluster.root(apply).exits(0).says("Nothing to do.");
    cluster.n1.set(2, "state", "lost");
    cluster.root(apply).exits(1).says("cannot withdraw the features").says("still has gpu_model");
    assert!(cluster.shown("n1", "ActiveFeatures").contains(FACTS));

    // A card of another kind leaves the old features active too.
    cluster.n1.set(2, "state", "ok");
    (0..4).for_each(|index| cluster.n1.set(index, "compute_capability", json!([8, 0])));
    cluster.root(apply).exits(1).says("still has gpu_cc_9.0 active");
    cluster.root("scontrol reconfigure").exits(0);
    wait_until("the features are true", || cluster.root(apply).status == Some(0));
    assert!(!cluster.shown("n1", "ActiveFeatures").contains("gpu_cc_9.0"));
}
