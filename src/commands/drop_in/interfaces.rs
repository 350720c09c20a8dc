//! What BMv2 learns from the kernel: whether an interface is up, and how fast it drains.

use std::io;
use std::process::Command;
use std::time::Duration;

use homafab_base::io::{LinkEvents, Netlink, Poller};
use homafab_base::{BitRate, Port};
use homafab_switch::SharedSwitch;

/// Tells the switch from now on which ports are up, for the selectors' `watch_port`.
pub(in crate::commands) fn follow_links(switch: SharedSwitch, interfaces: Vec<(Port, String)>) -> io::Result<()> {
    let (mut events, mut netlink, mut poller) = (LinkEvents::open()?, Netlink::open()?, Poller::new(Duration::ZERO)?);
    poller.watch(&events, 0)?;
    let mut follow = move || -> io::Result<()> {
        loop {
            for (port, name) in &interfaces {
                let is_up = netlink.link_state(name)?.is_some_and(|state| state.is_up);
                switch.lock().set_port_is_up(*port, is_up);
            }
            poller.wait(None, &mut Vec::new())?;
            // Every interface is asked again, so it does not matter which events came, or if some were missed.
            while let Ok(Some(_)) = events.take() {}
        }
    };
    std::thread::Builder::new().name("links".into()).spawn(move || {
        if let Err(error) = follow() {
            tracing::warn!("selectors no longer follow their watch ports: {error}");
        }
    })?;
    Ok(())
}

/// The rate in the output of `tc class show`, if that is one HTB class, as Mininet's `bw=` makes.
fn only_rate(classes: &str) -> Option<BitRate> {
    let [class] = classes.lines().filter(|line| line.starts_with("class htb")).collect::<Vec<_>>()[..] else {
        return None;
    };
    class.split_whitespace().skip_while(|word| *word != "ceil").nth(1)?.parse().ok()
}

/// BMv2 blocks on a slow interface, so its queues fill and the program sees their depth. We need the rate for that.
pub(in crate::commands) fn shaped_rate(interface: &str) -> Option<BitRate> {
    // Without `tc` nobody has shaped the interface.
    let classes = Command::new("tc").args(["class", "show", "dev", interface]).output().ok()?;
    only_rate(&String::from_utf8_lossy(&classes.stdout))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_that_of_a_lone_htb_class() {
        let class = "class htb 5:1 root leaf 10: prio 0 rate 500Kbit ceil 500Kbit burst 15Kb cburst 1600b \n";
        assert_eq!(only_rate(class).map(BitRate::bps), Some(500_000));
        assert_eq!(only_rate(&format!("class netem 10:1 parent 10:\n{class}")).map(BitRate::bps), Some(500_000));
        assert_eq!(only_rate(&class.repeat(2)), None);
        assert_eq!(only_rate(""), None);
    }
}
