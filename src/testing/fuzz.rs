//! What must hold of each parser for any text at all. A seeded test runs these, and so does
//! cargo-fuzz.

use crate::gpu::GpuRef;
use crate::gpu::amd::{CardEvent, metrics};
use crate::job::request::{Request, Source, Syntax};
use crate::node::health::log_record;
use crate::node::spool::{Logged, XidDetail};
use crate::scheduler::gridengine::amount::Amount;
use crate::scheduler::gridengine::jsv::{Conversation, Described, Step};
use crate::scheduler::gridengine::stamp;
use crate::scheduler::pbs::select;
use crate::scheduler::slurm::submit::SlurmJob;
use crate::scheduler::torque::submit::Options;
use crate::scheduler::{slurm, torque};
use crate::setting::Key;

pub struct Parser {
    pub name: &'static str,
    pub check: fn(&str),
    /// The pieces that the parser's input is made of, with a bar between.
    pub pieces: &'static str,
}

pub const PARSERS: [Parser; 9] = [
    Parser {
        name: "request",
        check: request,
        pieces: "gpu_mode=|GPU-CMODE =|gpu_power=|gpu_mps=|shared|3|80%|yes|; |gpu_exclusive|&|\u{201c}",
    },
    Parser {
        name: "gpu-list",
        check: gpu_list,
        pieces: "0|3|128|0x|-|,|/dev/nvidia|/dev/dri/renderD|[|]|GPU-a1|MIG-|3b:00.0|all|4294967295",
    },
    Parser {
        name: "gres-conf",
        check: slurm::fuzz::check,
        pieces: "\nName=gpu| File=/dev/nvidia|[0-3]|[1,0|NodeName=n|1| Type=a| Count=|99| MultipleFiles=|#| AutoDetect=nvml| Gres=gpu:|a:2",
    },
    Parser {
        name: "select",
        check: select,
        pieces: "+|2:|ngpus=1|:gpu_mode=|shared|:gpu_power=300|:ncpus=4",
    },
    Parser {
        name: "torque",
        check: torque,
        pieces: "\n#PBS |-l |nodes=1|:gpus=2|:shared|+|other=|gpu_mode=|exclusive|-q |\\\n",
    },
    Parser {
        name: "jsv",
        check: jsv,
        pieces: "START\n|BEGIN\n|PARAM l_hard |gpu=1|,h_vmem=|1.5G|\nPARAM ac |\nENV ADD |GPUMODE_JSV_1=1:gpu:2:slot:",
    },
    Parser {
        name: "xid",
        check: xid,
        pieces: "4,7,9,-;|12,8,9,-;|NVRM: Xid (|PCI:|0000:3b:00| GPU-I:01|): |79|, |pid=1, name=| Fatal |;",
    },
    Parser {
        name: "amdgpu-log",
        check: amdgpu_log,
        pieces: "6,7,9,-;|14,8,9,-;|amdgpu |0000:03:00.0: |amdgpu: |{12}|GPU reset(1) |failed|succeeded!|2 new uncorrectable hardware errors detected|[gfxhub0] ",
    },
    Parser {
        name: "gpu-metrics",
        check: gpu_metrics,
        pieces: "01000000|02000000|011c600000000000|0150400000000000|087c200000000000|ffffffff|00|10|09",
    },
];

/// An accepted request can be written out and read back. A refusal is one short line.
fn assert_reads_back(sources: &[Source]) {
    match Request::read(sources) {
        Ok(request) => {
            let again =
                Request::read(&[Source::new("again", Syntax::Request, request.to_string())])
                    .unwrap();
            let Request { mode, power, mps, notices: _ } = again;
            assert_eq!((mode, power, mps), (request.mode, request.power, request.mps));
            request.notices.iter().for_each(|notice| assert_harmless(notice));
        }
        Err(error) => assert_harmless(&error.to_string()),
    }
}

fn assert_harmless(message: &str) {
    assert!(message.len() < 400 && !message.contains(char::is_control), "{message:?}");
}

fn request(text: &str) {
    let values = Key::ALL.map(Syntax::Values);
    for syntax in [Syntax::Request, Syntax::FreeText, Syntax::Features].into_iter().chain(values) {
        assert_reads_back(&[Source::new("here", syntax, text)]);
    }
    let mode = |text: String| {
        Request::read(&[Source::new("", Syntax::FreeText, text)]).ok().map(|request| request.mode)
    };
    assert_eq!(mode(text.to_ascii_uppercase()), mode(text.to_ascii_lowercase()));
    let _ = SlurmJob::parse(text);
}

fn gpu_list(text: &str) {
    match GpuRef::parse_list(text) {
        Ok(gpus) => {
            assert!(gpus.len() <= 1024);
            for gpu in gpus.into_iter().filter(|gpu| !matches!(gpu, GpuRef::MigInstance(_))) {
                assert_eq!(GpuRef::parse_list(&gpu.label()).unwrap(), [gpu]);
            }
        }
        Err(error) => assert_harmless(&error.to_string()),
    }
}

fn select(text: &str) {
    // Whatever stands in a quoted value adds no term, and changes no count.
    let quoted = format!("ngpus=0:a='{0}'+b='{0}':ngpus=2", text.replace('\'', ""));
    if let Ok(terms) = select::gpu_terms(&quoted) {
        assert_eq!(Vec::from_iter(terms.into_iter().map(select::gpu_count)), [2]);
    }
    assert_reads_back(&select::requests(&select::gpu_terms(text).unwrap_or_default()));
}

fn torque(text: &str) {
    assert_reads_back(&torque::requests(Some(text), text, text).0);
    let options = Options::of_job(&[], text, "#PBS").unwrap_or_default();
    assert_reads_back(&options.requests().unwrap_or_default());
}

/// The jobs that a transcript of the JSV protocol describes.
pub fn described_jobs(transcript: &str) -> Vec<Described> {
    let mut conversation = Conversation::default();
    let mut jobs = Vec::new();
    for line in transcript.split('\n') {
        match conversation.hear(line) {
            Step::Start => drop(conversation.start()),
            Step::Verify(job) => jobs.push(job),
            Step::Listen | Step::Quit => {}
        }
    }
    jobs
}

fn jsv(text: &str) {
    // Whatever came before, BEGIN ends it, and nothing of it reaches the next job.
    let jobs = described_jobs(&format!("{text}\nBEGIN\nSTART\nPARAM l_hard gpu=3\nBEGIN"));
    let last = jobs.last().unwrap();
    assert_eq!((last.resources("l_hard"), last.flaw), (vec![("gpu", "3")], None));
    assert!(last.context().is_empty() && last.variables().is_empty());
    for job in &jobs {
        for (_, value) in [job.resources("l_hard"), job.context(), job.variables()].concat() {
            assert!(value.parse::<Amount>().ok().is_none_or(|amount| amount.value >= 0.0));
        }
    }
    if let Some(description) = stamp::read(text, "1", "gpu", 2) {
        assert_reads_back(&description.requests);
    }
}

fn xid(text: &str) {
    let parse = |record: String| log_record::parse(record.as_bytes())?.1;
    if parse(text.to_owned()).is_some() {
        assert!(text.split(',').next().unwrap().parse::<u32>().unwrap() < 8);
    }
    // A process's name changes nothing, and nothing that a process writes to the log is an Xid.
    let xid =
        parse(format!("4,7,9,-;NVRM: Xid (PCI:0000:17:00): 145, pid=1, name={text}, RLW Nonfatal"));
    let pci = "0000:17:00.0".parse().unwrap();
    assert_eq!(xid, Some(Logged::Xid { pci, number: 145, detail: XidDetail::None }));
    assert_eq!(parse(format!("12,7,9,-;{text}")), None);
    assert_eq!(parse(format!("6,7,9,-;traps: {text}")), None);
}

fn amdgpu_log(text: &str) {
    let parse = |record: String| log_record::parse(record.as_bytes())?.1;
    if parse(text.to_owned()).is_some() {
        assert!(text.split(',').next().unwrap().parse::<u32>().unwrap() < 8);
    }
    // A line is only ever about the card at its start, and a process's name changes nothing.
    let pci = "0000:17:00.0".parse().unwrap();
    let of_card = |words: &str| parse(format!("3,7,9,-;amdgpu 0000:17:00.0: {words}{text}"));
    assert!(of_card("").is_none_or(|record| record.card() == Some(pci)));
    assert_eq!(of_card(" for process "), None);
    let fault = of_card("[mmhub] page fault (src_id:0, for process ");
    assert_eq!(fault, Some(Logged::OfAmdgpu(pci, CardEvent::PageFault)));
}

/// Each two hexadecimal digits of the text are one byte of the table, so that text can have any byte.
fn gpu_metrics(text: &str) {
    let digits = Vec::from_iter(text.chars().filter_map(|digit| digit.to_digit(16)).take(20_000));
    let body = Vec::from_iter(digits.chunks_exact(2).map(|pair| (pair[0] << 4 | pair[1]) as u8));
    let _ = metrics::decode(&body);
    for version in 2..=10 {
        let table = [&(body.len() as u16 + 4).to_le_bytes()[..], &[1, version], &body].concat();
        let decoded = metrics::decode(&table);
        assert!(decoded.is_none() || (3..=9).contains(&version));
        // Only the bytes that the header counts are read, and all of them must be there.
        assert_eq!(metrics::decode(&[&table[..], text.as_bytes()].concat()), decoded);
        assert_eq!(metrics::decode(&table[..table.len() - 1]), None);
    }
}

#[test]
fn every_parser_holds_up_under_seeded_text() {
    for Parser { name, check, pieces } in PARSERS {
        let pieces: Vec<&str> = pieces.split('|').collect();
        let corpus =
            std::env::var_os("FUZZ_CORPUS").map(|folder| std::path::Path::new(&folder).join(name));
        for (number, text) in crate::testing::arbitrary::texts(&pieces, 12).enumerate() {
            assert!(std::panic::catch_unwind(|| check(&text)).is_ok(), "{name}: {text:?}");
            if let Some(folder) = corpus.as_ref().filter(|_| number < 300) {
                std::fs::create_dir_all(folder).unwrap();
                std::fs::write(folder.join(number.to_string()), text).unwrap();
            }
        }
    }
}
