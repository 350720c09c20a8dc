//! `homafab tofino`

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::machine::{self, Need};
use common::{finish, homafab, trials};

const P4SRC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/p4src");

fn pack(folder: &Path, options: &str) -> Vec<u8> {
    finish(homafab(&format!("tofino pack . --out packed {options}")).current_dir(folder)).succeeded();
    fs::read(folder.join("packed")).unwrap()
}

fn each_server_gets_its_own_packing() {
    let folder = tempfile::tempdir().unwrap();
    finish(homafab("tofino pack . --out packed").current_dir(&folder)).failed(2, "tofino.bin");
    fs::create_dir(folder.path().join("pipe")).unwrap();
    fs::copy(format!("{P4SRC}/compiled/homa.p4info.bin"), folder.path().join("homa.p4info.bin")).unwrap();
    for (name, text) in [("pipe/tofino.bin", "BIN"), ("pipe/context.json", "{}"), ("bfrt.json", "[]")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(pack(folder.path(), ""), b"\x04\0\0\0homa\x03\0\0\0BIN\x02\0\0\0{}\0\0\0\0");
    assert_eq!(
        pack(folder.path(), "--stratum"),
        b"\x0a\x04homa\x12\x02[]\x1a\x15\x0a\x04pipe\x12\x02{}\x1a\x03BIN\x22\x04\0\x01\x02\x03"
    );
}

fn the_queue_script_names_the_ports() {
    assert!(finish(&mut homafab("tofino queues 4 128")).succeeded().contains("for port in [4, 128]:"));
    finish(&mut homafab("tofino queues 511")).failed(2, "from 0 to 510");
}

fn the_program_fits_the_chip_and_has_the_controllers_tables() {
    let folder = tempfile::tempdir().unwrap();
    finish(Command::new(format!("{P4SRC}/compile")).arg("--tofino").arg(folder.path())).succeeded();
    assert!(pack(folder.path(), "").len() > 100_000);
}

fn main() {
    let mut all = Vec::from(trials![true; each_server_gets_its_own_packing, the_queue_script_names_the_ports]);
    all.extend(trials![machine::has(Need::Tofino); the_program_fits_the_chip_and_has_the_controllers_tables]);
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), all).exit();
}
