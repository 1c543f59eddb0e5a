//! Code that is built only for tests and fuzzing.

#[cfg(test)]
pub mod arbitrary;
pub mod fuzz;
#[cfg(test)]
mod model;

/// The page of the manual that must describe a key.
#[cfg(test)]
fn page_of(key: &str) -> &'static str {
    match key.split('.').next() {
        Some("slurm") => include_str!("../../docs/slurm.md"),
        Some("gridengine") => include_str!("../../docs/gridengine.md"),
        Some("pbs") => include_str!("../../docs/pbs.md"),
        Some("torque") => include_str!("../../docs/torque.md"),
        Some("features") => include_str!("../../docs/features.md"),
        Some("remote") => include_str!("../../docs/qgpumode.md"),
        _ => include_str!("../../docs/configuration.md"),
    }
}

#[test]
fn every_key_is_on_its_page_and_in_the_template() {
    let template = include_str!("../../packaging/config.toml");
    let keys = crate::config::mistake::Explainer(&crate::commands::table_parsers()).known_keys();
    assert!(keys.iter().any(|key| key == "slurm.gpu_order"));
    let is_table = |key: &str| keys.iter().any(|other| other.starts_with(&format!("{key}.")));
    for key in keys.iter().filter(|key| !is_table(key) && *key != "policy.queue") {
        let name = key.rsplit('.').next().unwrap();
        let has = |text: &str, forms: [String; 2]| forms.iter().any(|form| text.contains(form));
        assert!(has(page_of(key), [format!("`{key}`"), format!("[{key}.")]), "{key}");
        assert!(has(template, [format!("#{name} = "), format!("#[{key}")]), "{key}");
    }
}
