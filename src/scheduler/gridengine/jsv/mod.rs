//! Grid Engine's job submission verifier.

mod cell;
mod input;
mod limits;
mod patterns;
pub mod protocol;
mod resources;
mod room;
mod steer;

pub use cell::Cell;
pub use input::Input;
pub use protocol::{Conversation, Described, Step};

use cell::Inquiry;
use protocol::Flaw;
use resources::Hard;
use steer::Tasks;

use super::project;
use super::qconf::{Complex, Counting};
use super::requests::{Pairs, Places};
use super::settings::Settings;
use super::stamp::{self, Facts};
use crate::config::Config;
use crate::job::policy::Kind;
use crate::job::request::Request;
use crate::job::submission::{self, Name, Submission, SubmitError};
use crate::os::{output, text};

/// A pipe takes a line of this length in one piece, and Grid Engine's fixed buffer holds it.
const LONGEST_LINE: usize = 4000;

struct Rejection {
    state: &'static str,
    why: String,
}

impl Rejection {
    fn new(why: impl ToString) -> Self {
        Self { state: "REJECT", why: why.to_string() }
    }

    /// The same job may be accepted later.
    fn for_now(why: String) -> Self {
        Self { state: "REJECT_WAIT", why }
    }

    fn answer(self) -> Vec<String> {
        let why = output::with_prefix(SubmitError::Refused(self.why));
        vec![format!("RESULT STATE {} {why}", self.state)]
    }
}

/// The answer to a job whose description cannot be believed.
pub fn imitation() -> Vec<String> {
    Rejection::new(Flaw::Imitation).answer()
}

/// Returns the lines of the answer to a job.
pub fn verify(job: &Described, config: &Config, cell: &mut Cell) -> Vec<String> {
    let settings = config.table();
    let cell = Inquiry::new(cell, settings, job.is_at_server());
    let verifier = Verifier { job, config, settings, cell, remarks: vec![], changes: vec![] };
    verifier.answer().unwrap_or_else(Rejection::answer)
}

struct Verifier<'a> {
    job: &'a Described,
    config: &'a Config,
    settings: &'a Settings,
    cell: Inquiry<'a>,
    remarks: Vec<String>,
    changes: Vec<String>,
}

impl Verifier<'_> {
    fn answer(mut self) -> Result<Vec<String>, Rejection> {
        if let Some(flaw) = self.job.flaw {
            return Err(Rejection::new(flaw));
        }
        if !resources::can_be_sent_back(self.job) {
            return Err(Rejection::new(Flaw::Imitation));
        }
        room::check(self.job, || self.cell.complexes().unwrap_or_default())?;
        match self.config.checked_policy() {
            Err(error) => {
                self.let_through(error);
                self.stamp(None);
            }
            Ok(_) if self.config.observe => self.observe(),
            Ok(_) => self.check()?,
        }
        if self.changes.iter().any(|line| line.len() > LONGEST_LINE) {
            let why = format!("its resources or queues take more than {LONGEST_LINE} bytes");
            return Err(Rejection::new(why));
        }
        let state = if self.changes.is_empty() { "ACCEPT" } else { "CORRECT" };
        Ok([self.remarks, self.changes, vec![format!("RESULT STATE {state}")]].concat())
    }

    /// Accepts the job as it is, and logs what `check` would have done.
    fn observe(&mut self) {
        let narrows = |line: &String| {
            line.split(' ').nth(1).is_some_and(|name| name.ends_with("q_hard") || name == "masterq")
        };
        let remark = match self.check() {
            Err(Rejection { why, .. }) => Some(submission::observed_refusal(&why)),
            Ok(()) if self.changes.iter().any(narrows) => {
                Some("would have narrowed the job's queues to those within slot_limits".to_owned())
            }
            Ok(()) => None,
        };
        self.remarks.extend(remark.map(|it| format!("LOG WARNING {}", output::with_prefix(it))));
        self.changes.clear();
        self.stamp(None);
    }

    fn check(&mut self) -> Result<(), Rejection> {
        let (job, settings) = (self.job, self.settings);
        let (has_limits, spares_qstat) =
            (!settings.slot_limits.is_empty(), settings.server_jsv && job.is_at_server());
        let written = Hard::of(job, &[]).all();
        let asks_for_gpus = written.iter().any(|(name, _)| *name == settings.gpu_complex);
        let is_binding = has_limits || (spares_qstat && asks_for_gpus);
        let complexes =
            if is_binding && !written.is_empty() { self.complexes(&written)? } else { Vec::new() };
        let hard = Hard::of(job, &complexes);
        let counting = complexes
            .iter()
            .find(|complex| complex.name == settings.gpu_complex && !complex.is_rsmap)
            .map(|complex| complex.counting)
            .filter(|counting| *counting != Counting::NotConsumable);

        let count_in = |list| resources::gpu_count(job, list, &settings.gpu_complex, counting);
        let count = count_in(&hard.global)?;
        let has_gpus = [count, count_in(&hard.master)?, count_in(&hard.slave)?] != ["0"; 3];
        let request = if has_gpus { self.judge(&hard.all())? } else { Some(Request::default()) };
        self.keep_within_limits(&hard, &complexes)?;
        if is_binding && job.is_at_server() {
            // The line may have been the user's imitation. Sent back, it is the job's true request.
            self.set("l_hard", &resources::list(&hard.global));
        }

        // Only the prolog can pass a notice on, and Grid Engine may read 010 as octal.
        let request =
            request.filter(|request| request.notices.is_empty() && !resources::is_in_doubt(job));
        let number = count.parse().ok().filter(|number: &f64| number.to_string() == count);
        let facts =
            request.as_ref().zip(number.filter(|number| *number == 0.0 || counting.is_some()));
        self.stamp(facts.map(|(request, count)| Facts {
            complex: &settings.gpu_complex,
            count,
            is_per_slot: counting != Some(Counting::Once),
            request,
        }));
        Ok(())
    }

    /// Unknown complexes count as none, unless the limits for a slot depend on them.
    fn complexes(&mut self, hard: &Pairs) -> Result<Vec<Complex>, Rejection> {
        self.cell.complexes().or_else(|unknown| {
            if limits::depends_on_complexes(self.settings, self.job, hard) {
                let why = format!("the limits for a slot depend on the complexes, and {unknown}");
                return Err(Rejection::for_now(why));
            }
            Ok(Vec::new())
        })
    }

    /// Returns `None` if the request cannot be judged here.
    fn judge(&mut self, hard: &Pairs) -> Result<Option<Request>, Rejection> {
        let job = self.job;
        let places = Places {
            hard: hard.clone(),
            soft: job.resources("l_soft"),
            variables: job.variables(),
            context: job.context(),
        };
        let user = job.parameter("USER").map(str::to_owned);
        let policy = self.config.checked_site_policy();
        let has_rules = policy.as_ref().is_ok_and(|site| !site.names(&[Kind::Account]).is_empty());
        // The qmaster gives a job its user's default project only after the JSV.
        let account = match (job.parameter("P").and_then(project::named), &user) {
            (None, Some(user)) if has_rules => self.cell.default_project(user),
            (project, _) => Name::known(project),
        };
        let (queues, qos) = (resources::queues(job), Name::Absent);
        let submission = Submission { user, queues, account, qos, ..Submission::default() };
        match submission.judge(policy.as_ref(), &[places.sources(self.settings)]) {
            Ok(mut grants) => {
                let notices = submission::notices(&grants).into_iter().map(output::with_prefix);
                self.remarks.extend(notices.map(|notice| format!("LOG INFO {notice}")));
                Ok(grants.pop().map(|grant| grant.request))
            }
            Err(SubmitError::Refused(why)) => Err(Rejection::new(why)),
            Err(SubmitError::Unchecked(why)) => {
                self.let_through(why);
                Ok(None)
            }
        }
    }

    fn keep_within_limits(&mut self, hard: &Hard, complexes: &[Complex]) -> Result<(), Rejection> {
        let (job, limits) = (self.job, &self.settings.slot_limits);
        let named: Vec<&str> = job.items("q_hard").collect();
        let all_queues = if named.is_empty() { vec!["*"] } else { named };
        let mut used_slots = false;
        // The first task may run in a queue that -q does not name, so each list is narrowed.
        for (parameter, option, own) in [
            ("q_hard", "-q", &Vec::new()),
            ("masterq", "-masterq", &hard.master),
            ("slave_q_hard", "-scope slave -q", &hard.slave),
        ] {
            let mut queues: Vec<&str> = job.items(parameter).collect();
            let is_own_over = !limits::fit(limits, job, own, complexes)?.tight.is_empty();
            if queues.is_empty() && (parameter == "q_hard" || is_own_over) {
                queues.clone_from(&all_queues);
            }
            let tasks = Tasks { option, queues, hard: [&hard.global[..], own].concat() };
            let fit = limits::fit(limits, job, &tasks.hard, complexes)?;
            used_slots |= fit.used_slots;
            // Only Open Cluster Scheduler knows the last parameter.
            let is_sent = parameter != "slave_q_hard" || !tasks.queues.is_empty();
            if !fit.tight.is_empty() && is_sent {
                let narrowed = steer::steer(&tasks, &fit, &mut self.cell)?;
                self.set(parameter, &narrowed);
            }
        }
        if used_slots && self.job.is_at_server() {
            for name in ["pe_name", "pe_min", "pe_max"] {
                self.set(name, self.job.parameter(name).unwrap_or_default());
            }
        }
        Ok(())
    }

    fn stamp(&mut self, facts: Option<Facts>) {
        if !self.job.is_at_server() {
            return;
        }
        // A job that another job submits with -V inherits that job's stamp.
        let names = self.job.variables().into_iter().map(|(name, _)| name);
        let inherited = names.filter(|name| name.starts_with(stamp::PREFIX));
        self.changes.extend(inherited.map(|name| format!("ENV DEL {}", text::escaped(name))));
        let id = self.job.parameter("JOB_ID").unwrap_or("0");
        let (name, value) = stamp::write(id, facts.as_ref());
        self.changes.push(format!("ENV ADD {name} {value}"));
    }

    /// An empty value removes the parameter.
    fn set(&mut self, name: &str, value: &str) {
        self.changes.push(format!("PARAM {name} {value}").trim_end().to_owned());
    }

    fn let_through(&mut self, why: impl std::fmt::Display) {
        let remark = output::with_prefix(format!("the job is accepted unchecked: {why}"));
        self.remarks.push(format!("LOG WARNING {remark}"));
    }
}
