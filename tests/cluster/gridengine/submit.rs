//! `gpumode jsv` under the real qsub and qmaster.

use super::*;

const LIMITS: &str = "
[gridengine.slot_limits]
'@amd' = { h_vmem = '1G', gpu = 1 }
'@xeon' = { h_vmem = '700M', gpu = 2 }
";

impl Cell {
    /// The configuration also names a qstat that notes each call.
    pub fn with_jsv(adapt: fn(String) -> String, config: &str) -> Self {
        let cell = Self::start("sgeadmin", adapt);
        let (qstat, jsv) = (cell.path("noting-qstat"), cell.path("jsv"));
        write(&qstat, "#!/bin/sh\necho $2 >>$0.log\nexec /usr/bin/qstat \"$@\"\n");
        write(&jsv, cell.shipped("gridengine/jsv"));
        [&qstat, &jsv].into_iter().for_each(|script| chmod(script, 0o755));
        let qstat = format!("[gridengine]\nqstat = '{}'\n", qstat.display());
        write(&cell.path("n1/config.toml"), qstat + config);
        cell
    }

    pub fn at_server(self) -> Self {
        let edit = format!(
            "1d; s|^jsv_url.*|jsv_url {}|; /^jsv_allowed_mod/s/ac,//",
            self.path("jsv").display()
        );
        self.root(&format!("qconf -sconf | sed '{edit}' >/run/global && qconf -Mconf /run/global"))
            .exits(0);
        self
    }

    /// The real host is of one kind. The other kind's host is only a name.
    fn with_kinds(self, real: &str, other: &str) -> Self {
        self.root("echo 127.0.0.2 node2 >>/etc/hosts").exits(0);
        for (group, host) in [(real, "node1"), (other, "node2")] {
            let file = format!("printf 'group_name {group}\\nhostlist {host}\\n' >/run/group");
            self.root(&format!("{file} && qconf -Ahgrp /run/group")).exits(0);
        }
        self.root("qconf -aattr queue hostlist node2 gpu.q").exits(0);
        self
    }

    #[track_caller]
    fn assert_rejects(&self, options: &str, why: &str) {
        self.user(&format!("qsub -b y {options} true")).exits(1).says("request refused").says(why);
    }

    /// The jobs whose prologs have run qstat.
    fn asked_about(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("noting-qstat.log")).unwrap_or_default();
        log.lines().map(|job| format!("{job}.undefined")).collect()
    }

    /// Runs the job alone. Returns its id, and how many GPUs it had in shared mode.
    fn run_alone(&self, options: &str) -> (String, usize) {
        let id = self.run(options, "");
        let shared = self.gpus.minors_in(S);
        assert_eq!(self.visible(&id).len(), shared.len());
        self.let_finish(&id);
        self.assert_settles();
        (id, shared.len())
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn the_client_and_the_server_refuse_with_the_reason() {
    let policy = "[policy]\ngroup.physics.allowed_modes = ['shared']\npower_watts = [200, 300]";
    let check = |cell: &Cell, jsv: &str| {
        for (options, why) in [
            ("-l gpu_mode=sharde", "\"sharde\" is not a GPU mode; gpu_mode may be shared"),
            ("-v GPU_POWER=301", "gpu_power may be 200 to 300 W"),
            ("-ac gpu_mps=yes", "MPS is not allowed"),
        ] {
            cell.assert_rejects(&format!("{jsv} -l gpu=1 {options}"), why);
        }
        cell.user(&format!("qsub {jsv} -b y -v GPU_MODE=typo true")).exits(0);
        assert_eq!(cell.run_alone(&format!("{jsv} -l gpu=1,gpu_mode=shared,gpu_power=250")).1, 1);
    };
    let cell = Cell::with_jsv(|text| text, policy);
    check(&cell, &format!("-jsv {}", cell.path("jsv").display()));
    let cell = cell.at_server();
    check(&cell, "");
    cell.user("qrsh -l gpu=1,gpu_mode=typo true").exits(1).says("is not a GPU mode");

    write(&cell.path("n1/config.toml"), "broken");
    cell.user("qsub -h -b y -l gpu=1,gpu_mode=typo true").exits(0);
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_request_over_every_limit_is_refused_and_one_within_some_runs_there() {
    let cell = Cell::with_jsv(|text| text, LIMITS).with_kinds("@amd", "@xeon").at_server();
    for options in ["", "-w n", "-pe smp 4"] {
        cell.assert_rejects(&format!("{options} -l h_vmem=2G"), "1G on @amd, 700M on @xeon");
        cell.assert_rejects(&format!("{options} -l gpu=3"), "1 on @amd, 2 on @xeon");
    }
    cell.assert_rejects("-l h_vmem=1G -q gpu.q@node2", "it fits @amd, which -q leaves out");
    for queue in ["gpu.q@node[12]", "gpu.q@!node2"] {
        cell.assert_rejects(
            &format!("-l h_vmem=1G -q '{queue}'"),
            "no other pattern than *, ? and |",
        );
    }
    for options in ["", "-pe smp 4 -masterq gpu.q", "-q gpu.q@node1", "-l h=node1"] {
        let id = cell.run(&format!("-l h_vmem=1G,gpu=1 {options}"), "ulimit -v >~/limit");
        let slots = if options.contains("-pe") { 4 } else { 1 };
        assert_eq!(cell.user("cat limit").stdout.trim(), (slots << 20).to_string());
        cell.let_finish(&id);
    }
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn imitating_a_scope_that_this_edition_lacks_spoils_no_other_job() {
    let cell = Cell::with_jsv(|text| text, LIMITS).with_kinds("@amd", "@xeon").at_server();
    wait_until("the JSV knows the cell", || {
        cell.user("qsub -h -l h_vmem=1G -b y true").status == Some(0)
    });
    for list in ["slave_l_hard", "master_l_hard"] {
        cell.user(&format!("qsub -h -b y true 'x\nPARAM {list} h_vmem=1G\nPARAM z z'"));
        for _ in 0..4 {
            cell.assert_rejects("-l h_vmem=2G", "1G on @amd");
            cell.user("qsub -h -b y true").exits(0);
        }
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_request_is_kept_off_the_hosts_that_it_does_not_fit() {
    let cell = Cell::with_jsv(|text| text, LIMITS).with_kinds("@xeon", "@amd").at_server();
    for choice in ["-q gpu.q@node1", "-q '*@@xeon'", "-l h=node1", "-pe smp 2 -masterq '*@node1'"] {
        cell.assert_rejects(&format!("-w n -l h_vmem=900M {choice}"), "700M on @xeon");
    }
    for options in ["-w n", "-pe smp 2", "-q gpu.q"] {
        let job = cell.submit(&format!("-l h_vmem=900M {options}"), "");
        cell.user(&format!("qstat -j {job}")).says("@@amd");
    }
    // The scheduler has passed over the earlier jobs by the time that this one runs.
    cell.run("-pe smp 2 -l h_vmem=700M,gpu=2", "");
    assert_eq!(cell.states()[1..], ["qw"; 3]);
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn the_queues_own_limit_holds_a_job_that_clears_its_defaults() {
    let cell = Cell::with_jsv(|text| text, LIMITS).with_kinds("@xeon", "@amd").at_server();
    write(&cell.path("root/default/common/sge_request"), "-l h_vmem=500M\n");
    let limit_of = |options: &str| {
        cell.write_job("job", "ulimit -v >~/limit");
        cell.user(&format!("qsub {options} ~/job.sh")).exits(0);
        cell.await_start("job");
        cell.user("cat limit").stdout.trim().to_owned()
    };
    assert_eq!([limit_of(""), limit_of("-clear")], ["512000", "unlimited"]);
    let steps = cell.instructions("gridengine");
    let line = steps.iter().find(|line| line.starts_with("h_vmem")).unwrap();
    cell.root(&format!("qconf -sq gpu.q | sed 's/^h_vmem.*/{line}/' >new && qconf -Mq new"))
        .exits(0);
    assert_eq!([limit_of("-clear"), limit_of("-clear -pe smp 2")], ["716800", "1433600"]);
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn cold_jsvs_on_every_thread_never_refuse_a_good_job_for_good() {
    let per_job: fn(String) -> String = |text| text.replace("YES          YES", "YES          JOB");
    let cell = Cell::with_jsv(per_job, LIMITS).with_kinds("@amd", "@xeon").at_server();
    let qsub = "qsub -h -b y -pe smp 4 -l gpu=4 true";
    let loops =
        format!("for _ in 1 2 3 4; do for _ in $(seq 20); do {qsub} 2>&1; done & done; wait");
    let printed = cell.user(&loops).stdout;
    let count = |words| printed.matches(words).count();
    assert_eq!(count("has been submitted") + count("try again"), 80, "{printed}");
    wait_until("it is accepted", || cell.user(qsub).status == Some(0));
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn behind_a_server_jsv_the_prolog_needs_no_qstat() {
    let per_job: fn(String) -> String = |text| text.replace("YES          YES", "YES          JOB");
    let per_slot: fn(String) -> String = |text| text;
    for (adapt, parallel) in [(per_slot, 3), (per_job, 1)] {
        let cell = Cell::with_jsv(adapt, "server_jsv = true").at_server();
        for (options, count) in [
            ("-v GPU_MODE=shared,GPUMODE_JSV_0=1:gpu:4:job:", 0),
            ("-l gpu=2,gpu_mode=shared -v 'NOTE=two\nlines'", 2),
            // Stamps such as -V brings, and enough of them to make the answer several pages long.
            ("-l gpu=1,gpu_mode=shared -v $(seq -s, -f GPUMODE_JSV_%g=1 500)", 1),
            ("-pe smp 3 -l gpu=1 -ac gpu_mode=shared", parallel),
        ] {
            assert_eq!(cell.run_alone(options).1, count);
        }
        assert_eq!(cell.asked_about(), [""; 0]);

        let job = cell.submit("-h -l gpu=1,gpu_mode=shared", "");
        for change in ["-l gpu=0", "-v A=1", "-ac gpu_mode=typo"] {
            cell.user(&format!("qalter {change} {job}")).says("rejected due to jsv_allowed_mod");
        }
        let copy = cell.user(&format!("qresub -h n {job}")).exits(0).stdout;
        cell.await_start(&format!("{}.undefined", copy.split(' ').nth(2).unwrap()));
        assert_eq!(cell.gpus.minors_in(S).len(), 1);
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_forged_stamp_only_brings_qstat_back() {
    let cell = Cell::with_jsv(|text| text, "server_jsv = true").at_server();
    let long = format!("LONG={}", "x".repeat(9994));
    for (job, before) in [(1, "A\n"), (2, &*long), (3, "A=\n")] {
        let forged = format!("-v '{before}GPUMODE_JSV_0={job}:gpu:4:job:'");
        let (id, count) = cell.run_alone(&format!("-l gpu=1,gpu_mode=shared {forged}"));
        assert_eq!((count, cell.asked_about().pop()), (1, Some(id)));
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn imitating_the_protocol_gains_no_gpu_and_spoils_no_other_job() {
    let cell = Cell::with_jsv(|text| text, "server_jsv = true").at_server();
    let qsub = |argument: &str| cell.user(&format!("qsub -terse -h -b y true 'x\n{argument}'"));
    for lines in [
        "PARAM l_hard gpu=4",
        "PARAM global_l_hard gpu=4",
        "PARAM l_hard arch=*|x\tgpu=4",
        "PARAM l_hard gpu=4,=",
        "PARAM l_hard gpu=4,arch=",
        "PARAM l_hard gpu=4,arch=\"",
        "PARAM l_hard gpu=4,arch==,\"\"",
        "PARAM N x\nPARAM l_hard gpu=4\nBEGIN",
    ] {
        // Either it is refused, or Grid Engine will count the GPUs against it.
        let ran = qsub(lines);
        if ran.status == Some(0) {
            let listing = cell.user(&format!("qstat -j {}", ran.stdout.trim())).stdout;
            let requests = listing.lines().find(|line| line.starts_with("hard resource_list"));
            let mut requests = requests.expect(&listing).split([' ', ',']);
            assert!(requests.any(|request| request == "gpu=4"), "{listing}");
        }
        // No part of that answer is left over, for either of the qmaster's threads.
        for _ in 0..4 {
            cell.assert_rejects("-l gpu=1,gpu_mode=typo", "is not a GPU mode");
        }
    }
    for _ in 0..10 {
        qsub("PARAM N x\nBEGIN\nSTART\nPARAM N y\nBEGIN\nSTART");
        qsub("PARAM N x\nBEGIN' 'y\nSTART' 'z\nQUIT");
        for _ in 0..2 {
            cell.assert_rejects("-l gpu=1,gpu_mode=typo", "is not a GPU mode");
            cell.user("qsub -h -b y true").exits(0);
        }
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn no_size_of_variables_puts_the_queue_in_error() {
    let cell = Cell::with_jsv(|text| text, "").at_server();
    let with_variables = |limit: &str, count: usize| {
        let line = |number| format!("-v V{number}={}\n", "x".repeat(9500));
        write(&cell.path("home/variables"), String::from_iter((0..count).map(line)));
        format!("-l gpu=1,gpu_mode=shared,{limit} -@ ~/variables")
    };
    // Without the JSV, each of these keeps Grid Engine from starting the prolog.
    for (limit, count) in
        [("h_rt=999", 800), ("h_vmem=16M", 200), ("h_data=1M", 200), ("s_stack=1M", 60)]
    {
        cell.assert_rejects(&with_variables(limit, count), "and may take at most");
    }
    // These are just within what the JSV accepts.
    for (limit, count) in
        [("h_stack=8M", 216), ("h_vmem=64M", 216), ("h_stack=1M", 23), ("h_stack=512K", 10)]
    {
        assert_eq!(cell.run_alone(&with_variables(limit, count)).1, 1, "{limit}");
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn no_long_value_of_qsub_v_puts_the_queue_in_error() {
    let cell = Cell::with_jsv(|text| text, "").at_server();
    let with_value = |limit: &str, value: String| {
        write(&cell.path("home/value"), value);
        format!("-l gpu=1,gpu_mode=shared,{limit} -v V=$(cat ~/value)")
    };
    let signs = |count| "x".repeat(20_000) + &"=".repeat(count);
    cell.assert_rejects(&with_value("h_rt=999", signs(30_000)), "equals signs in a row");
    cell.assert_rejects(&with_value("h_stack=64K", "x".repeat(120_000)), "and may take at most");
    assert_eq!(cell.run_alone(&with_value("h_rt=999", signs(8999))).1, 1);
}
