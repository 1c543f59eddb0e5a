//! A simulated node's folder, and what a test asks of a finished command. Shared by all suites.

pub mod instinct;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpumode");
pub const LIBRARY: &str = "libnvidia-ml.so.1";
pub const S: &str = "shared";
pub const E: &str = "exclusive";
pub const P: &str = "prohibited";
pub const SET: &str = "nvmlDeviceSetComputeMode";
pub const INIT: &str = "nvmlInit_v2";

pub fn uuid(minor: u32) -> String {
    format!("GPU-a{minor}b2c3d4-0000-4000-8000-00000000000{minor}")
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Whatever the umask, since gpumode refuses what others can write.
pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::write(path, content).unwrap();
    chmod(path, 0o644);
}

pub fn make_folder(path: &Path) {
    fs::create_dir_all(path).unwrap();
    chmod(path, 0o755);
}

/// Builds the stand-in for an NFS server, as `file_server` in this folder.
pub fn build_file_server(folder: &Path) {
    let mut compile = std::process::Command::new("cc");
    compile.arg(repository("tests/support/file_server.c")).args(["-lfuse3", "-o"]);
    Ran::from(compile.arg(folder.join("file_server")).output().unwrap()).exits(0);
}

/// Installs the stand-in for NVIDIA's MPS daemon and its server.
pub fn install_mps(folder: &Path) -> PathBuf {
    let program = folder.join("nvidia-cuda-mps-control");
    // By another process: a file that this one has open for writing could not be run.
    let mut install = std::process::Command::new("install");
    assert!(
        install
            .arg(repository("tests/support/mps-control.sh"))
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    std::os::unix::fs::symlink(&program, folder.join("nvidia-cuda-mps-server")).unwrap();
    program
}

/// The limit only turns a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A folder with a `node.json`, and the library that serves it.
pub struct Gpus {
    pub folder: PathBuf,
}

impl Gpus {
    /// `minors` are in NVML's order.
    pub fn create(folder: &Path, minors: &[u32], mode: &str) -> Self {
        make_folder(folder);
        let built = Path::new(BINARY).with_file_name("examples/libnvidia_ml.so");
        let library =
            fs::read(built).expect("the simulated NVML is missing: run cargo build --examples");
        write(&folder.join(LIBRARY), library);
        let card = |(index, minor): (usize, &u32)| {
            let pci = format!("00000000:{:02X}:00.0", 0x1a + index);
            json!({"uuid": uuid(*minor), "name": "NVIDIA A100-SXM4-40GB", "pci": pci, "minor": minor, "mode": mode})
        };
        let gpus: Vec<Value> = minors.iter().enumerate().map(card).collect();
        write(&folder.join("node.json"), json!({"gpus": gpus, "quirks": []}).to_string());
        Self { folder: folder.to_owned() }
    }

    fn state(&self) -> Value {
        serde_json::from_slice(&fs::read(self.folder.join("node.json")).unwrap()).unwrap()
    }

    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        let lock = File::create(self.folder.join("node.lock")).unwrap();
        lock.lock().unwrap();
        let mut state = self.state();
        change(&mut state);
        write(&self.folder.join("edited.json"), state.to_string());
        fs::rename(self.folder.join("edited.json"), self.folder.join("node.json")).unwrap();
    }

    /// Changes a field of the GPU at this NVML index.
    pub fn set(&self, index: usize, field: &str, value: impl Into<Value>) {
        self.edit(|state| state["gpus"][index][field] = value.into());
    }

    pub fn quirk(&self, call: &str, index: Option<usize>, effect: impl Into<Value>) {
        let quirk = json!({"call": call, "gpu": index, "effect": effect.into()});
        self.edit(|state| state["quirks"].as_array_mut().unwrap().push(quirk));
    }

    pub fn mend(&self) {
        self.edit(|state| state["quirks"] = json!([]));
    }

    /// In NVML's order.
    pub fn modes(&self) -> Vec<String> {
        let state = self.state();
        state["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .map(|gpu| gpu["mode"].as_str().unwrap().into())
            .collect()
    }

    /// Whether each GPU has accounting on, in NVML's order.
    pub fn accounting(&self) -> Vec<bool> {
        let is_on = |gpu: &Value| gpu["accounting"]["on"] == true;
        self.state()["gpus"].as_array().unwrap().iter().map(is_on).collect()
    }

    /// Gives the GPU these accounting records, each with a pid of its own unless it has one.
    pub fn set_accounts(&self, index: usize, records: impl IntoIterator<Item = Value>) {
        let with_pid = |(mut record, pid): (Value, u32)| {
            record.as_object_mut().unwrap().entry("pid").or_insert(pid.into());
            record
        };
        let records = Value::from_iter(records.into_iter().zip(5000..).map(with_pid));
        self.edit(|state| state["gpus"][index]["accounting"]["records"] = records);
    }

    /// The power limits, in NVML's order.
    pub fn watts(&self) -> Vec<u64> {
        let limit = |gpu: &Value| gpu["power"]["limit"].as_u64().unwrap_or(700);
        self.state()["gpus"].as_array().unwrap().iter().map(limit).collect()
    }

    /// The minor numbers of the GPUs in this mode, in ascending order.
    pub fn minors_in(&self, mode: &str) -> Vec<u32> {
        let state = self.state();
        let gpus = state["gpus"].as_array().unwrap().iter().filter(|gpu| gpu["mode"] == mode);
        let mut minors: Vec<u32> = gpus.map(|gpu| gpu["minor"].as_u64().unwrap() as u32).collect();
        minors.sort_unstable();
        minors
    }

    /// How many calls begin so: `"nvmlDeviceGetUUID"` for any GPU, `"nvmlDeviceGetUUID 2"` for one.
    pub fn calls(&self, start: &str) -> usize {
        let log = fs::read_to_string(self.folder.join("calls.log")).unwrap_or_default();
        log.lines().filter(|line| line.starts_with(start)).count()
    }
}

/// Stands in for the log daemon.
pub struct Syslog(UnixDatagram);

impl Syslog {
    pub fn listen(path: &Path) -> Self {
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    /// gpumode's lines since the last call.
    pub fn lines(&self) -> Vec<String> {
        let mut buffer = [0; 16384];
        let mut receive = || {
            let length = self.0.recv(&mut buffer).ok()?;
            Some(String::from_utf8_lossy(&buffer[..length]).trim_end().to_owned())
        };
        std::iter::from_fn(&mut receive).filter(|line| line.contains("gpumode[")).collect()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn says_nothing(self) {
        assert_eq!((self.status, &*self.stdout, &*self.stderr), (Some(0), "", ""));
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
