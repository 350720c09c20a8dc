//! The `homafab` command, with the built-in transports, topologies, patterns and backends.

fn main() -> std::process::ExitCode {
    homafab::main(homafab::Registry::default())
}
