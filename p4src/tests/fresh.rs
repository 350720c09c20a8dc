//! What is committed in `compiled/` must be what the P4 source compiles to.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use sha2::{Digest, Sha256};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] })
        .filter(|path| path.extension() == Some("p4".as_ref()))
        .collect()
}

fn the_source_has_not_changed_since_it_was_compiled() {
    let mut paths: Vec<_> =
        sources(root()).iter().map(|path| path.strip_prefix(root()).unwrap().display().to_string()).collect();
    paths.sort();
    let line = |path: &String| {
        let digest = Sha256::digest(fs::read(root().join(path)).unwrap());
        format!("{}  ./{path}\n", digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    };
    let recorded = fs::read_to_string(root().join("compiled/sources.sha256")).unwrap();
    assert_eq!(paths.iter().map(line).collect::<String>(), recorded, "run p4src/compile");
}

fn the_output_names_no_absolute_path() {
    let json = std::str::from_utf8(homafab_p4src::BMV2_JSON).unwrap();
    assert!(json.contains(r#""filename" : "shared/"#) && !json.contains(r#"" : "/"#));
}

fn p4c_compiles_the_source_to_what_is_committed() {
    let out = tempfile::tempdir().unwrap();
    assert!(Command::new(root().join("compile")).arg(out.path()).status().unwrap().success());
    for name in ["homa.json", "homa.p4info.txtpb", "homa.p4info.bin"] {
        let same = fs::read(out.path().join(name)).unwrap() == fs::read(root().join("compiled").join(name)).unwrap();
        assert!(same, "{name} differs: run p4src/compile (it was last compiled with p4c 1.2.5.16)");
    }
}

fn main() {
    let trial = |name: &str, test: fn()| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let trials = vec![
        trial("the_source_has_not_changed_since_it_was_compiled", the_source_has_not_changed_since_it_was_compiled),
        trial("the_output_names_no_absolute_path", the_output_names_no_absolute_path),
        trial("p4c_compiles_the_source_to_what_is_committed", p4c_compiles_the_source_to_what_is_committed)
            .with_ignored_flag(which::which("p4c-bm2-ss").is_err()),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
