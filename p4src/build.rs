//! Tells the tests whether p4c is installed, so that the one which needs it is reported as ignored.

use std::env;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(has_p4c)");
    println!("cargo::rerun-if-env-changed=PATH");
    let mut candidates = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>().into_iter();
    if let Some(p4c) = candidates.find_map(|folder| Some(folder.join("p4c-bm2-ss")).filter(|path| path.is_file())) {
        println!("cargo::rerun-if-changed={}", p4c.display());
        println!("cargo::rustc-cfg=has_p4c");
    }
}
