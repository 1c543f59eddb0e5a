//! A Grid Engine cell of one host, without RSMAP, set up from hooks/gridengine.

use std::fs;
use std::ops::Deref;

use crate::sandbox::Sandbox;
use crate::support::*;

pub const SHOW: &str = "echo $CUDA_VISIBLE_DEVICES >~/visible-$JOB_ID.$SGE_TASK_ID";

pub struct Cell {
    pub gpus: Gpus,
    sandbox: Sandbox,
}

impl Deref for Cell {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cell {
    /// With Debian's default administrator.
    pub fn usual() -> Self {
        Self::start("sgeadmin", |text| text)
    }

    /// `adapt` is given the complexes and the queue's entries.
    pub fn start(admin_user: &str, adapt: fn(String) -> String) -> Self {
        let mut sandbox = Sandbox::new("gridengine.sh");
        write(&sandbox.path("etc/admin_user"), admin_user);
        for file in ["complexes", "queue"] {
            write(
                &sandbox.path(&format!("etc/{file}")),
                adapt(sandbox.shipped(&format!("gridengine/{file}"))),
            );
        }
        let gpus = sandbox.add_node("n1");
        sandbox.boot();
        Self { gpus, sandbox }
    }

    /// The sensor only reports, as at a site whose queues have no threshold for it.
    pub fn with_sensor(self) -> Self {
        write(&self.path("home/complexes"), self.shipped("sensor/complexes"));
        self.root("{ qconf -sc; cat complexes; } >all && qconf -Mc all").exits(0);
        self.set_sensor(self.path("hooks/sensor/load-sensor").to_str().unwrap());
        self.await_values("gpu_count=4");
        self
    }

    /// With the sensor, and the threshold that `setup` prints.
    pub fn that_drains(self) -> Self {
        let cell = self.with_sensor();
        let steps = cell.instructions("gridengine");
        let line = steps.iter().find(|line| line.contains("load_thresholds")).unwrap();
        cell.root(&line.replace("QUEUE", "gpu.q")).exits(0);
        cell
    }

    pub fn set_sensor(&self, path: &str) {
        let edit = format!("sed 's|^load_sensor .*|load_sensor {path}|'");
        self.root(&format!("qconf -sconf | {edit} >global && qconf -Mconf global")).exits(0);
    }

    /// Until `qhost` shows all of these.
    #[track_caller]
    pub fn await_values(&self, values: &str) {
        wait_until(values, || {
            let shown = self.root("qhost -F -h node1").stdout;
            values.split(' ').all(|value| shown.contains(&format!("hl:{value}")))
        });
    }

    /// `state` is one of qstat's letters, such as `a` for a load alarm.
    pub fn queue_is(&self, state: &str) -> bool {
        self.root(&format!("qselect -qs {state}")).stdout.contains("gpu.q")
    }

    /// Submits a job that runs `first` and then waits, and returns its number.
    pub fn submit(&self, options: &str, first: &str) -> String {
        self.write_job("$JOB_ID.$SGE_TASK_ID", &format!("{SHOW}\n{first}"));
        let printed = self.user(&format!("qsub -terse -N job {options} ~/job.sh")).exits(0).stdout;
        printed.trim().split('.').next().unwrap().to_owned()
    }

    /// The same, and waits for it to start. Returns `JOB.TASK` as the job knows it.
    pub fn run(&self, options: &str, first: &str) -> String {
        let id = self.submit(options, first) + ".undefined";
        self.await_start(&id);
        id
    }

    /// The minor numbers in its `CUDA_VISIBLE_DEVICES`.
    pub fn visible(&self, id: &str) -> Vec<u32> {
        let list = fs::read_to_string(self.path(&format!("home/visible-{id}"))).unwrap();
        let minor = |name| (0..4).find(|minor| uuid(*minor) == name).expect("a UUID");
        list.trim().split_terminator(',').map(minor).collect()
    }

    pub fn states(&self) -> Vec<String> {
        let listing = self.root("qstat -u '*'").exits(0).stdout;
        listing
            .lines()
            .skip(2)
            .map(|line| line.split_whitespace().nth(4).unwrap().to_owned())
            .collect()
    }

    pub fn await_empty(&self) {
        wait_until("no job is left", || self.states().is_empty());
    }

    /// The job must end up in error, alone. Returns what it was told.
    pub fn refused(&self, options: &str) -> String {
        let job = self.submit(options, "");
        wait_until("the job is in error", || self.states() == ["Eqw"]);
        self.user(&format!("qdel {job}")).exits(0);
        self.assert_settles();
        fs::read_to_string(self.path(&format!("home/job.e{job}"))).unwrap()
    }

    /// Waits for every job to end. Then the queue is in service, and the GPUs are as they began.
    #[track_caller]
    pub fn assert_settles(&self) {
        self.await_empty();
        assert!(!self.queue_is("E"), "the queue is in error");
        assert_eq!(self.gpus.modes(), [E; 4]);
        assert_eq!(self.root("ls /run/gpumode/*.json").stdout, "");
    }
}
