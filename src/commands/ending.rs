//! What `homafab run` does at SIGINT, SIGTERM and SIGHUP: it finishes the files that it is writing, cleans up,
//! says how to go on, and then dies of the signal, so that a shell's loop stops too.

use std::io;
use std::sync::OnceLock;

use parking_lot::RwLock;

/// Work that must not be cut short holds this for reading. A signal takes it for writing, and keeps it.
static END: RwLock<()> = RwLock::new(());
static ADVICE: OnceLock<String> = OnceLock::new();
static CLEAN_UP: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// Keeps a signal from ending the process until the guard is dropped. If one has come already, this never returns.
///
/// A thread may hold only one guard at a time.
pub(super) fn delay() -> impl Drop {
    END.read()
}

/// Sets what to tell the user after a signal.
pub(super) fn leave_advice(advice: String) {
    ADVICE.get_or_init(|| advice);
}

/// Sets what to do after a signal, for things that would outlive the process.
pub(super) fn clean_up_with(work: impl Fn() + Send + Sync + 'static) {
    CLEAN_UP.get_or_init(|| Box::new(work));
}

/// Starts to catch the signals, on a thread of its own. Calling it again does nothing.
#[cfg(target_os = "linux")]
pub(super) fn catch_signals() -> io::Result<()> {
    use std::sync::atomic::{AtomicBool, Ordering};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    static IS_CATCHING: AtomicBool = AtomicBool::new(false);
    if IS_CATCHING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    // `nohup` starts us with SIGHUP ignored, and it must stay so. Bit N - 1 of the mask is signal N.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let is_nohup = mask.unwrap_or(0) & (1 << (SIGHUP - 1)) != 0;
    let wanted: &[_] = if is_nohup { &[SIGINT, SIGTERM] } else { &[SIGINT, SIGTERM, SIGHUP] };
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    std::thread::spawn(move || signals.forever().for_each(end));
    Ok(())
}

/// Elsewhere a signal ends the process at once. Every transport that was saved is still there.
#[cfg(not(target_os = "linux"))]
pub(super) fn catch_signals() -> io::Result<()> {
    Ok(())
}

#[cfg(target_os = "linux")]
fn end(signal: i32) {
    use signal_hook::low_level::{emulate_default_handler, signal_name};

    let _end = END.write();
    if let Some(clean_up) = CLEAN_UP.get() {
        clean_up();
    }
    // A write to a pipe that nobody reads would block, and the process must end all the same.
    let (done, wait) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        let (name, advice) = (signal_name(signal).unwrap_or("a signal"), ADVICE.get().map_or("", String::as_str));
        crate::output::log(format!("\nerror: stopped by {name}. {advice}").trim_end());
        drop(done);
    });
    let _ = wait.recv_timeout(std::time::Duration::from_secs(1));
    let _ = emulate_default_handler(signal);
}
