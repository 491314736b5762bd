//! Help with mistyped keys.

/// Refuses `key`, and names the known one that is nearest to it.
pub fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let key: String = key.chars().take(64).collect();
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let likeness = |known: &&str| strsim::jaro_winkler(&plain(&key), &plain(known));
    let nearest = known
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(nearest) => format!("unknown key `{key}`; the nearest known one is `{nearest}`"),
        None => format!("unknown key `{key}`"),
    }
}

/// Rewords serde's complaint of an unknown field, which lists every known one.
pub fn reword(message: &str) -> String {
    let reworded = || {
        let (before, rest) = message.split_once("unknown field `")?;
        let (key, expected) = rest.rsplit_once("`, expected ")?;
        let (known, after) = expected.rsplit_once('`')?;
        let known = known.split('`').skip(1).step_by(2);
        Some(format!("{before}{}{after}", unknown_key(key, known)))
    };
    reworded().unwrap_or_else(|| message.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::function::Settings;

    #[test]
    fn the_nearest_key_is_named() {
        for (typed, meant) in [
            ("max_instance", "max_instances"),
            ("stateDir", "state_dir"),
            ("idle", "idle_seconds"),
            ("memory_budget", "memory_budget_mib"),
            ("firecracker.jailor", "jailer"),
        ] {
            let error = toml::from_str::<Config>(&format!("{typed} = 1")).unwrap_err();
            let message = reword(&error.to_string());
            assert!(message.contains(&format!("one is `{meant}`")), "{message}");
        }
        let error = serde_json::from_str::<Settings>(r#"{"memory": 1}"#).unwrap_err();
        assert!(reword(&error.to_string()).contains("one is `memory_mb` at line 1"));
    }
}
