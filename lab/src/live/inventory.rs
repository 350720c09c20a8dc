//! The inventory file: which machine each host is, and which switches to program.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;

use homafab_base::Port;
use homafab_live::ssh::{Inventory, Machine, Switch};
use homafab_p4runtime::{ClientOptions, Tls};

use crate::yaml::{self, InputError, Node, Problem};

const MAX_SWITCHES: usize = 256;
const MAX_TEXT: usize = 1_024;
const EXAMPLE: &str = "hosts: { h1: { machine: node0, address: 10.0.1.1 } }";

pub(super) fn read(path: &Path) -> Result<Inventory, InputError> {
    parse(&yaml::read(path)?, path)
}

fn parse(text: &str, path: &Path) -> Result<Inventory, InputError> {
    let root = if yaml::is_blank(text) { Ok(Node::default()) } else { Node::parse(text) };
    let folder = path.parent().unwrap_or(Path::new(""));
    root.and_then(|root| inventory(&root, folder)).map_err(|problem| problem.locate(text, path))
}

/// One line of text, without the spaces around it.
fn line(given: &Node) -> Result<&str, Problem> {
    let text = given.text()?.trim();
    if !(1..=MAX_TEXT).contains(&text.len()) || text.contains(char::is_control) {
        return Err(given.problem(format!("this takes one line of 1 to {MAX_TEXT} bytes")));
    }
    Ok(text)
}

/// A file on this machine. Its path counts from the inventory's folder.
fn file(given: &Node, folder: &Path) -> Result<std::path::PathBuf, Problem> {
    let path = folder.join(line(given)?);
    if path.is_file() { Ok(path) } else { Err(given.problem(format!("there is no file {}", path.display()))) }
}

/// The entries of a map of 1 to `most` names, which must differ by more than their case.
fn named(given: &Node, most: usize) -> Result<Vec<(&str, &Node)>, Problem> {
    let entries: Vec<_> = given.entries()?.iter().map(|entry| (entry.key.trim(), &entry.value)).collect();
    if !(1..=most).contains(&entries.len()) {
        return Err(given.problem(format!("there must be 1 to {most}, and there are {}", entries.len())));
    }
    for (index, (name, value)) in entries.iter().enumerate() {
        if entries[..index].iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            return Err(value.problem(format!("{name:.64?} is here twice")));
        }
    }
    Ok(entries)
}

fn destination(given: &Node) -> Result<String, Problem> {
    let name = line(given)?;
    // The user's configuration may put the name in a shell command, as `%h` in a ProxyCommand.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@:/[]".contains(c);
    if name.split('@').any(|part| part.is_empty() || part.starts_with('-')) || !name.chars().all(is_plain) {
        return Err(given.problem(format!(
            "{name:.64?} cannot name a machine: write NAME, USER@NAME or ssh://USER@NAME:PORT, \
             and put any options in your SSH configuration"
        )));
    }
    Ok(name.into())
}

fn address(given: &Node) -> Result<Ipv4Addr, Problem> {
    let text = line(given)?;
    // `ip address` prints it with the length of its prefix.
    let bare = text.split_once('/').filter(|(_, length)| length.parse::<u8>().is_ok_and(|length| length <= 32));
    match bare.map_or(text, |(bare, _)| bare).parse::<Ipv4Addr>() {
        Ok(address) if !(address.is_unspecified() || address.is_multicast() || address.is_broadcast()) => Ok(address),
        _ => Err(given.problem(format!("{text:.64?} is not one host's IPv4 address, such as 10.0.1.1"))),
    }
}

fn machine(host: &str, given: &Node, root: &Node) -> Result<Machine, Problem> {
    given.allow_keys(&["machine", "address", "interface", "binary", "sudo"])?;
    let shared = |key| given.get(key).or(root.get(key));
    let text = |key| shared(key).map(|given| line(given).map(String::from)).transpose();
    Ok(Machine {
        host: host.into(),
        destination: destination(given.require("machine")?)?,
        address: address(given.require("address")?)?,
        interface: text("interface")?,
        binary: text("binary")?,
        uses_sudo: shared("sudo").map(Node::to).transpose()?.unwrap_or(false),
    })
}

fn ports(given: &Node) -> Result<BTreeMap<String, Vec<Port>>, Problem> {
    let (mut ports, mut taken) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for (neighbour, numbers) in named(given, usize::from(Port::MAX.0) + 1)? {
        for number in numbers.items()? {
            let port = Port(number.to()?);
            if port > Port::MAX {
                return Err(number.problem(format!("a port is from 0 to {}", Port::MAX)));
            }
            if let Some(other) = taken.insert(port, neighbour) {
                return Err(number.problem(format!("port {port} already leads to {other:.64}")));
            }
            ports.entry(neighbour.into()).or_default().push(port);
        }
    }
    Ok(ports)
}

fn switch(name: &str, given: &Node, folder: &Path) -> Result<Switch, Problem> {
    given.allow_keys(&["target", "device_id", "election_id", "ports", "tls_ca", "tls_cert", "tls_key"])?;
    let target = given.require("target")?;
    if line(target)?.rsplit_once(':').is_none_or(|(host, port)| host.is_empty() || port.parse::<u16>().is_err()) {
        return Err(target.problem("write the P4Runtime server as HOST:PORT, as in 192.0.2.9:9559"));
    }
    let mut client = ClientOptions::new(line(target)?);
    // A switch may be slow to load a program.
    client.timeout = std::time::Duration::from_secs(60);
    if let Some(device_id) = given.get("device_id") {
        client.device_id = device_id.to()?;
    }
    if let Some(election_id) = given.get("election_id") {
        client.election_id = Some(election_id.to::<u64>()?.into());
    }
    let pem = |key| given.get(key).map(|path| file(path, folder)).transpose();
    let identity = match (pem("tls_cert")?, pem("tls_key")?) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) => None,
        _ => return Err(given.problem("give both `tls_cert` and `tls_key`, or neither")),
    };
    let tls = Tls { ca: pem("tls_ca")?, identity, server_name: None };
    client.tls = tls.client().map_err(|error| given.problem(error.to_string()))?;
    Ok(Switch { name: name.into(), client, ports: given.get("ports").map(ports).transpose()?.unwrap_or_default() })
}

fn inventory(root: &Node, folder: &Path) -> Result<Inventory, Problem> {
    root.allow_keys(&["hosts", "switches", "ssh_config", "interface", "binary", "sudo"])?;
    let hosts =
        root.get("hosts").ok_or_else(|| root.problem(format!("an inventory needs `hosts`, as in {EXAMPLE}")))?;
    let mut machines: Vec<Machine> = Vec::new();
    for (host, given) in named(hosts, Inventory::MAX_MACHINES)? {
        let machine = machine(host, given, root)?;
        if let Some(other) = machines.iter().find(|other| other.address == machine.address) {
            return Err(given.require("address")?.problem(format!("{} has the same address", other.host)));
        }
        machines.push(machine);
    }
    let switches = root.get("switches").filter(|given| given.entries().map_or(true, |entries| !entries.is_empty()));
    let switches = switches.map(|given| named(given, MAX_SWITCHES)).transpose()?.unwrap_or_default();
    Ok(Inventory {
        machines,
        switches: switches.into_iter().map(|(name, given)| switch(name, given, folder)).collect::<Result<_, _>>()?,
        ssh_config: root.get("ssh_config").map(|given| file(given, folder)).transpose()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: &str = "
sudo: true
interface: eth1
hosts:
  h1: { machine: alice@node0, address: 10.0.1.1/24 }
  H2: { machine: 'ssh://node1:2222', address: 10.0.1.2, interface: ens2, sudo: false, binary: /opt/my homafab }
switches:
  s1: { target: 'leaf:9559', device_id: 0, ports: { h1: 7, s2: [49, 50] } }
";

    #[test]
    fn a_hosts_own_keys_win_over_the_shared_ones() {
        let Inventory { machines, switches, .. } = parse(TWO, "i.yaml".as_ref()).unwrap();
        let facts = |it: &Machine| format!("{it} {} {:?} {:?} {}", it.address, it.interface, it.binary, it.uses_sudo);
        assert_eq!(facts(&machines[0]), r#"h1 (alice@node0) 10.0.1.1 Some("eth1") None true"#);
        assert_eq!(facts(&machines[1]), r#"H2 (ssh://node1:2222) 10.0.1.2 Some("ens2") Some("/opt/my homafab") false"#);
        assert_eq!((&*switches[0].client.target, switches[0].client.device_id), ("leaf:9559", 0));
        assert_eq!(switches[0].ports["s2"], [Port(49), Port(50)]);
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        let mistakes = [
            ("alice@node0", "-v", "line 5", "cannot name a machine"),
            ("alice@node0", "alice@-v", "line 5", "cannot name a machine"),
            ("alice@node0", "'node0; date'", "line 5", "cannot name a machine"),
            ("10.0.1.1/24", "fe80::1", "line 5", "is not one host's IPv4 address"),
            ("10.0.1.1/24", "0.0.0.0", "line 5", "is not one host's IPv4 address"),
            ("10.0.1.2", "10.0.1.1", "line 6", "h1 has the same address"),
            ("H2", "H1", "line 6", "\"H1\" is here twice"),
            ("/opt/my homafab", "\"a\\nb\"", "line 6", "one line"),
            ("address: 10.0.1.2", "adress: 10.0.1.2", "line 6", "did you mean `address`?"),
            ("leaf:9559", "leaf", "line 8", "HOST:PORT"),
            ("49", "7", "line 8", "port 7 already leads to h1"),
            ("49", "511", "line 8", "from 0 to 510"),
            ("sudo: true", "ssh_config: absent", "line 2", "there is no file absent"),
            (TWO, "# nothing", "i.yaml", "an inventory needs `hosts`"),
        ];
        for (right, wrong, place, cause) in mistakes {
            let error = parse(&TWO.replace(right, wrong), "i.yaml".as_ref()).err().unwrap().to_string();
            assert!(error.contains(place), "{error}");
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_number_of_machines_is_limited() {
        let host =
            |number: u32| format!("  h{number}: {{ machine: m, address: {} }}\n", Ipv4Addr::from(10 << 24 | number));
        let read = |count| parse(&format!("hosts:\n{}", String::from_iter((1..=count).map(host))), "i.yaml".as_ref());
        assert_eq!(read(256).unwrap().machines.len(), 256);
        assert!(read(257).err().unwrap().to_string().contains("there must be 1 to 256, and there are 257"));
    }
}
