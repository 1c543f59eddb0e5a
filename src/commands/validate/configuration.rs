//! `gpumode validate` with no request. It reads one file, and neither the spool nor the driver.

use std::path::Path;

use crate::commands::{FAILURE, table_parsers};
use crate::config::{self, Config, ConfigError};
use crate::node::context::ContextArgs;
use crate::os::{output, text, trust};

/// Checks every section. With a `host`, it also says which of them apply there.
pub fn run(host: Option<&str>, context_args: &ContextArgs) -> u8 {
    let path = context_args.config_path();
    let parse = |text: String| {
        Config::parse_for_host(&[host.unwrap_or_default()], &text, &path, &table_parsers())
    };
    let config = match read(&path, context_args.config.is_some()).and_then(parse) {
        Ok(config) => config,
        Err(error) => {
            output::complain(error);
            return FAILURE;
        }
    };
    output::print(match (path.exists(), config.section_count) {
        (false, _) => format!("there is no {}, so the defaults apply", path.display()),
        (true, 0) => format!("{} is valid", path.display()),
        (true, count) => {
            format!("{} is valid, with {}", path.display(), text::counted(count, "node section"))
        }
    });
    if let Some(host) = host {
        output::print(format!("{} has {}", text::escaped(host), config.describe_own_sections()));
    }
    0
}

/// A file that `--config` names may be a draft, or a copy on its way to its place. So who can
/// change that file is no mistake yet.
fn read(path: &Path, is_named: bool) -> Result<String, ConfigError> {
    if !is_named {
        return config::read(path, false);
    }
    let text = config::read_unchecked(path)?;
    if let Err(error) = trust::check_path(path) {
        output::complain(format!("hooks would refuse the file where it is now: {error}"));
    }
    Ok(text)
}
