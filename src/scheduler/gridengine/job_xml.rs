//! What `qstat -j JOB -xml` says of a job. No file on the node has its `-l` requests.

use roxmltree::{Document, Node};

use super::requests::{Pairs, Places};
use super::settings::Settings;
use super::shepherd::Placement;
use super::{GridEngineError, amount};
use crate::job::request::Source;
use crate::os::host::is_same_host;
use crate::os::text;
use crate::scheduler::SchedulerError;

/// `CE_valtype` of an RSMAP.
const RSMAP: &str = "10";
/// `CE_consumable` of a resource that counts for each slot, not once for the job or host.
const PER_SLOT: &str = "1";
// `JRS_scope` of a request that is only for the first task, or only for the others.
const MASTER_SCOPE: &str = "1";
const SLAVE_SCOPE: &str = "2";

pub enum Share {
    /// The RSMAP ids granted on this host.
    Ids(Vec<String>),
    Count(usize),
}

pub struct Description {
    /// The requests are known even when the share is an error.
    pub share: Result<Share, SchedulerError>,
    pub requests: Vec<Source>,
}

pub fn read(
    xml: &str,
    task: &str,
    here: &Placement,
    settings: &Settings,
) -> Result<Description, SchedulerError> {
    // qstat copies users' control characters into its output, where XML forbids them.
    let is_forbidden = |c: char| {
        (c.is_control() && !c.is_whitespace())
            || matches!(c, '\u{b}' | '\u{c}' | '\u{fffe}' | '\u{ffff}')
    };
    let xml = xml.replace(is_forbidden, "\u{fffd}");
    let document = match Document::parse(&xml) {
        Ok(document) => document,
        Err(error) if !xml.contains("<JB_job_number>") || !xml.contains("</djob_info>") => {
            return Err(GridEngineError::NotXml(error).into());
        }
        // Only the job's own text can spoil a whole listing. That text cannot hide a request.
        Err(_) if !xml.contains(&format!("<CE_name>{}</CE_name>", settings.gpu_complex)) => {
            return Ok(Description { share: Ok(Share::Count(0)), requests: Vec::new() });
        }
        Err(error) => {
            let why = format!("the job's text garbles qstat's output ({error})");
            return Err(SchedulerError::UsersDoing(why));
        }
    };
    let job = child(document.root_element(), "djob_info")
        .and_then(|info| info.first_element_child())
        .ok_or_else(|| SchedulerError::UsersDoing("the job has been deleted".to_owned()))?;
    Ok(Description {
        share: share(job, task, here, &settings.gpu_complex),
        requests: places(job).sources(settings),
    })
}

fn share(job: Node, task: &str, here: &Placement, complex: &str) -> Result<Share, SchedulerError> {
    let task = items(job, "JB_ja_tasks").find(|item| field(*item, "JAT_task_number") == task);
    let grants = task.into_iter().flat_map(|task| items(task, "JAT_granted_resources_list"));
    let ids = |grant| items(grant, "GRU_resource_map_list");
    let mut grants: Vec<Node> = grants.filter(|grant| ids(*grant).next().is_some()).collect();
    grants.retain(|grant| field(*grant, "GRU_name") == complex);
    if !grants.is_empty() {
        grants.retain(|grant| is_same_host(field(*grant, "GRU_host"), &here.host));
        let ids = grants.into_iter().flat_map(ids);
        return Ok(Share::Ids(ids.map(|id| field(id, "RESL_value").to_owned()).collect()));
    }

    let (mut total, mut written) = (0.0, "");
    let mut requests = resources(job, "hard");
    requests.retain(|(_, request)| field(*request, "CE_name") == complex);
    for (scope, request) in requests {
        let amount: f64 = field(request, "CE_doubleval").parse().unwrap_or(f64::NAN);
        if amount.fract() != 0.0 {
            written = field(request, "CE_stringval");
        }
        let tasks = match scope {
            MASTER_SCOPE => 1,
            SLAVE_SCOPE => here.slots.saturating_sub(1),
            _ => here.slots,
        };
        let times = if field(request, "CE_consumable") == PER_SLOT { tasks } else { tasks.min(1) };
        total += amount * f64::from(times);
        if total > 0.0 && field(request, "CE_valtype") == RSMAP {
            return Err(GridEngineError::NoGrant(complex.to_owned()).into());
        }
    }
    amount::whole(total).map(|count| Share::Count(count as usize)).ok_or_else(|| {
        SchedulerError::UsersDoing(format!(
            "-l {complex}: {} is not a whole number, and comes to {total} GPUs on this host",
            text::quoted(written)
        ))
    })
}

fn places<'a>(job: Node<'a, 'a>) -> Places<'a> {
    let requested = |strength| -> Pairs {
        let requests = resources(job, strength).into_iter();
        requests.map(|(_, item)| (field(item, "CE_name"), field(item, "CE_stringval"))).collect()
    };
    let variables = |list| -> Pairs {
        items(job, list).map(|item| (field(item, "VA_variable"), field(item, "VA_value"))).collect()
    };
    Places {
        hard: requested("hard"),
        soft: requested("soft"),
        variables: variables("JB_env_list"),
        context: variables("JB_context"),
    }
}

/// The job's requests, each with its scope. Open Cluster Scheduler keeps them in sets, and the
/// others directly in the job.
fn resources<'a>(job: Node<'a, 'a>, strength: &str) -> Vec<(&'a str, Node<'a, 'a>)> {
    let mut all: Vec<_> =
        items(job, &format!("JB_{strength}_resource_list")).map(|request| ("", request)).collect();
    for set in items(job, "JB_request_set_list") {
        let requests = items(set, &format!("JRS_{strength}_resource_list"));
        all.extend(requests.map(|request| (field(set, "JRS_scope"), request)));
    }
    all
}

fn child<'a>(parent: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    parent.children().find(|child| child.has_tag_name(name))
}

fn field<'a>(parent: Node<'a, 'a>, name: &str) -> &'a str {
    child(parent, name).and_then(|child| child.text()).unwrap_or_default()
}

/// A list's items, whose own tags differ from one release to the next.
fn items<'a>(parent: Node<'a, 'a>, list: &str) -> impl Iterator<Item = Node<'a, 'a>> + use<'a> {
    child(parent, list).into_iter().flat_map(|list| list.children()).filter(Node::is_element)
}
