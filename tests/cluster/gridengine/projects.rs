//! Rules for projects, at the JSV and on the node.

use super::*;

#[test]
#[ignore = "needs root and Grid Engine"]
fn the_node_the_jsv_and_validate_agree_on_a_jobs_project() {
    let policy = "[policy]\nallowed_modes = ['exclusive']\naccount.open.allowed_modes = ['shared']\n\
        account.home.allowed_modes = ['prohibited']\naccount.typo = {}\nqueue.'typo.q' = {}";
    let cell = Cell::with_jsv(|text| text, policy);
    let add = |option: &str, lines: &str| {
        let object = format!("{lines}\noticket 0\nfshare 0\n");
        write(&cell.path("object"), object);
        cell.root(&format!("qconf {option} ../object")).exits(0);
    };
    cell.root("qconf -au alice members").exits(0);
    add("-Aprj", "name open\nacl NONE\nxacl NONE");
    add("-Aprj", "name home\nacl members\nxacl NONE");
    add("-Auser", "name alice\ndelete_time 0\ndefault_project home");

    let by_default = "gpu_mode may be prohibited under [policy.account.home]";
    let id = cell.run("-P open -l gpu=1,gpu_mode=shared", "");
    assert_eq!(cell.gpus.minors_in(S).len(), 1);
    cell.let_finish(&id);
    cell.assert_settles();
    for (field, name) in [("account", "open"), ("queue", "gpu.q")] {
        let total = cell.user(&format!("gpumode history --job 1 --totals --by {field} --json"));
        assert_eq!(total.json()[field], name);
    }
    assert!(cell.refused("-A open -l gpu=1,gpu_mode=shared").contains(by_default));

    let qsub = |options| cell.user(&format!("qsub -h -jsv ../jsv -b y -l gpu=1 {options} true"));
    qsub("-P open -l gpu_mode=shared").exits(0);
    qsub("-l gpu_mode=prohibited").exits(0);
    qsub("-A open -l gpu_mode=shared").exits(1).says(by_default);
    cell.user("gpumode validate shared").exits(3).says(by_default);
    cell.user("gpumode validate --project open shared").says_nothing();

    let doctor = cell.root("gpumode doctor").says("may name the project open, so its rule is no");
    let doctor = doctor.says("there is no such project").says("there is no such queue");
    assert!(!doctor.stdout.contains("home"), "{}", doctor.stdout);
}
