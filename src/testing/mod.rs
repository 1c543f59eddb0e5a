//! Code that is built only for tests and fuzzing.

#[cfg(test)]
pub mod arbitrary;
pub mod fuzz;
#[cfg(test)]
mod model;

#[test]
fn every_key_is_in_the_reference_and_the_template() {
    let reference = include_str!("../../docs/configuration.md");
    let template = include_str!("../../packaging/config.toml");
    let keys = crate::config::mistake::Explainer(&crate::commands::table_parsers()).known_keys();
    assert!(keys.iter().any(|key| key == "slurm.gpu_order"));
    let is_table = |key: &str| keys.iter().any(|other| other.starts_with(&format!("{key}.")));
    for key in keys.iter().filter(|key| !is_table(key) && *key != "policy.queue") {
        let name = key.rsplit('.').next().unwrap();
        let has = |text: &str, forms: [String; 2]| forms.iter().any(|form| text.contains(form));
        assert!(has(reference, [format!("`{key}`"), format!("[{key}.")]), "{key}");
        assert!(has(template, [format!("#{name} = "), format!("#[{key}")]), "{key}");
    }
}
