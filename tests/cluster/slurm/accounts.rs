//! Rules for accounts and QOS, with a real slurmdbd.

use super::*;

const CONFIG: &str = "
[policy]
allowed_modes = ['exclusive']
account.physics.allowed_modes = ['shared']
account.Chemistry.allowed_modes = ['prohibited']
qos.capped.power_watts = [200, 300]
qos.high.power_watts = [400, 500]
partition.debug.allow_mps = false
partition.typo.allow_mps = false
[node.n2]
policy.power_watts = [600, 700]
";

fn with_accounting(folder: &Path) {
    super::submit::with_module(folder);
    let accounts = "add qos capped,high\nadd account physics,chemistry\n\
        add user alice Accounts=physics,chemistry DefaultAccount=physics \
        QOS=normal,capped,high DefaultQOS=capped\n";
    write(&folder.join("etc/accounts"), accounts);
    edit_site_conf(folder, |conf| {
        conf + "AccountingStorageEnforce=associations,qos\nPartitionName=first Nodes=n1\n"
    });
    for node in ["n1", "n2"] {
        write(&folder.join(node).join("config.toml"), CONFIG);
    }
}

#[test]
#[ignore = "needs root, Slurm, slurmdbd and MariaDB"]
fn submission_validate_and_the_node_agree_on_accounts_and_qos() {
    let cluster = Setup { prepare: with_accounting, ..USUAL }.start();
    let has_qos = release() >= (26, 5);
    let qos_refusal = |why| Some(if has_qos { why } else { "may not ask for any power cap" });
    let granted_by_qos = if has_qos { None } else { qos_refusal("") };
    let cases = [
        ("", "gpu_mode=shared", None),
        ("", "gpu_mode=prohibited", Some("may be shared under [policy.account.physics]")),
        ("--account=CHEMISTRY", "gpu_mode=prohibited", None),
        ("--account=chemistry", "gpu_mode=shared", Some("under [policy.account.Chemistry]")),
        ("", "gpu_power=250", granted_by_qos),
        ("", "gpu_power=450", qos_refusal("200 to 300 W under [policy.qos.capped]")),
        ("--qos=high", "gpu_power=450", granted_by_qos),
    ];
    let sbatch = |options: &str| cluster.user(&format!("sbatch -H --gpus=1 {options} --wrap true"));
    for (options, request, refusal) in cases {
        let validated =
            cluster.user(&format!("gpumode validate --partition first {options} {request}"));
        let submitted = sbatch(&format!("-p first {options} --comment={request}"));
        match refusal {
            None => drop((validated.says_nothing(), submitted.exits(0))),
            Some(why) => drop((validated.exits(3).says(why), submitted.exits(1).says(why))),
        }
    }
    // Job 1 asks for shared mode.
    cluster.user("scontrol update JobId=1 Account=chemistry").exits(1);
    cluster.user("scontrol update JobId=1 Comment=gpu_mode=prohibited Account=chemistry").exits(0);
    // The default partition has every node, and so the one with a section.
    sbatch("--qos=normal --comment=gpu_power=650").exits(0);
    cluster.user("gpumode validate --qos normal gpu_power=650").exits(0).says("job is refused");
    cluster.user("scancel --me").exits(0);

    // Without the check at submission, the node alone decides.
    write(&cluster.path("etc/job_submit.lua"), ACCEPT_ALL);
    cluster.root("touch -d tomorrow ../etc/job_submit.lua").exits(0);
    for (options, request, refusal) in cases {
        let options = format!("-p first --gpus=1 {options} --comment={request}");
        let ran = cluster.user(&format!("srun {options} gpumode status"));
        assert!(!ran.stderr.contains("Unable to allocate"), "{}", ran.stderr);
        match refusal {
            None => ran.exits(0).says(request.split_once('=').unwrap().1),
            Some(why) => ran.exits(1).says("request refused").says(why),
        };
    }
    cluster.assert_settles();

    let doctor =
        cluster.on_n1("gpumode doctor --node n1").says("partition.typo] applies to no job");
    assert_eq!(doctor.stdout.contains("does not tell a prolog the QOS"), !has_qos);
    assert!(!doctor.stdout.contains("no barrier") && !doctor.stdout.contains("debug] applies"));

    // With the controller spared, only the database can tell which jobs an array had.
    let submit = "sbatch --parsable -p first -A chemistry --array=1-2 --gpus=1 --wrap true";
    let array = cluster.user(submit).exits(0).stdout.trim().to_owned();
    cluster.assert_settles();
    write(&cluster.n1.folder.join("config.toml"), "slurm.spare_controller = true");
    let total = |job: &str| {
        cluster.shell("n1", &format!("gpumode history --job {job} --totals --by account --json"))
    };
    wait_until("sacct shows both tasks", || total(&array).stdout.contains(r#""jobs":2"#));
    let task = total(&format!("{array}_1")).json();
    assert!(task["jobs"] == 1 && task["account"] == "chemistry", "{task}");
}

const ACCEPT_ALL: &str = "function slurm_job_submit() return 0 end\n\
    function slurm_job_modify() return 0 end\n";
