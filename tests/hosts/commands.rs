//! `serve`, `ping` and `switch`, as a user runs them.

use nix::sys::signal::Signal;

use crate::common::{Daemon, finish, homafab};
use crate::wire::Namespace;

pub(crate) fn ping_gets_its_bytes_back_from_serve() {
    Namespace::create();
    for (address, target) in [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")] {
        let mut server = Daemon::start(&mut homafab(&format!(
            "serve -i lo --port 4000 --address {address} --max-message 3MB --learn-paths"
        )));
        server.wait_for("serving Homa");
        let ping = |arguments: &str| finish(&mut homafab(&format!("ping -i lo {target}:{arguments}")));
        assert!(ping("4000 --size 1MB --count 3 --start-msg").succeeded().contains("3 calls, 3 answered"));
        assert!(ping("4000 --size 3MB --count 1 --max-message 3MB").succeeded().contains("3000000 bytes in"));
        let extended = ping("4000 --size 1MB --count 1 --learn-paths --as-tcp --fast-repair");
        assert!(extended.succeeded().contains("1 answered"));
        ping("4000 --size 3MB").failed(2, "--max-message");
        let refused = ping("4001 --count 1");
        assert!(refused.status == Some(1) && refused.out.contains("nothing serves that Homa port"), "{refused:?}");
        assert_eq!(server.stop(Signal::SIGINT), "answered 5 requests\n");
    }
}

pub(crate) fn the_switch_refuses_bad_ports() {
    Namespace::create();
    for (arguments, cause) in
        [("-i 1@eth9", "no interface"), ("-i 511@lo", "from 0 to 510"), ("-i 1@lo -i 2@lo", "clashes")]
    {
        finish(&mut homafab(&format!("switch {arguments}"))).failed(2, cause);
    }
}
