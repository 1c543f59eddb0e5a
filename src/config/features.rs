//! The `[features]` table: what a node tells its scheduler.

use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Features {}
