//! The `[remote]` table: how `qgpumode` and `qgpureset` reach another host.

use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remote {}
