//! Projects, which are what an account's rule means under Grid Engine. The account of `qsub -A` is
//! free text, so heeding it would let any user pass for a member of any project.

use super::qconf;
use crate::job::policy::Kind;
use crate::job::submission::{Name, Submission};
use crate::os::text;
use crate::scheduler::Defaults;

/// Grid Engine writes `NONE` or `none` for no project.
pub fn named(value: &str) -> Option<&str> {
    Some(value.trim()).filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("none"))
}

/// The arguments with which qconf shows a user, if the name is fit to be an argument.
pub fn user_arguments(user: &str) -> Option<[&str; 2]> {
    text::is_name(user, "._-").then_some(["-suser", user])
}

/// Reads what qconf shows of a user.
pub fn default_in(user: &str) -> Name {
    let value = user.lines().find_map(|line| line.strip_prefix("default_project"));
    value.map_or(Name::Unknown, |value| Name::known(named(value)))
}

/// qconf fails for a user who has had no job yet, whose project then stays unknown.
pub fn complete(job: &mut Submission, context: &Defaults) -> Result<(), String> {
    if job.account == Name::Unknown
        && !context.policy.names(&[Kind::Account]).is_empty()
        && let Some(arguments) = job.user.as_deref().and_then(user_arguments)
    {
        let qconf = qconf::program(context.config.table(), context.environment, Some(context.home));
        job.account = qconf.ask(&arguments).map_or(Name::Unknown, |user| default_in(&user));
    }
    Ok(())
}
