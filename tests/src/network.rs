//! Machines in network namespaces, on a bridge where nftables cuts them off.
//!
//! The bridge has a namespace of its own, so the host's gains nothing and no route leads out. A
//! namespace has no name, only a process that holds it. So two runs cannot collide, and the kernel
//! removes it however the test ends.

use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;

use crate::{Machine, Node, Process, wait_until};

/// Every machine can send to this group, and join it.
pub const MULTICAST_GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 0, 1);

const TOOLS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("nft", "nftables"), ("nsenter", "util-linux"), ("unshare", "util-linux")];

/// Packets that the bridge drops. A fault of the mesh leaves all other traffic alone.
#[derive(Clone, Copy)]
pub enum Cut<'a> {
    /// The mesh port, to and from a node.
    Isolate(&'a Node),
    /// The mesh port, from a node.
    Mute(&'a Node),
    /// The mesh port, to a node.
    Deafen(&'a Node),
    /// The mesh port, between two nodes.
    Separate(&'a Node, &'a Node),
    /// A random share of what a node's mesh port sends.
    Lose { from: &'a Node, percent: u8 },
    /// TCP between a node and another machine, such as the PLC's.
    Unplug(&'a Node, &'a Machine),
    /// What is sent to the multicast group, on its way to a node.
    Multicast(&'a Node),
}

impl Cut<'_> {
    /// One nftables match for each direction.
    fn matches(self) -> Vec<String> {
        let from = |n: &Node| format!("ip saddr {} udp sport {}", n.listen.ip(), n.listen.port());
        let to = |n: &Node| format!("ip daddr {} udp dport {}", n.listen.ip(), n.listen.port());
        let mesh = |a, b| format!("{} {}", from(a), to(b));
        let tcp = |a: IpAddr, b: IpAddr| format!("ip saddr {a} ip daddr {b} ip protocol tcp");
        match self {
            Cut::Isolate(node) => vec![from(node), to(node)],
            Cut::Mute(node) => vec![from(node)],
            Cut::Deafen(node) => vec![to(node)],
            Cut::Separate(a, b) => vec![mesh(a, b), mesh(b, a)],
            Cut::Lose { from: node, percent } => {
                vec![format!("{} numgen random mod 100 < {percent}", from(node))]
            }
            Cut::Unplug(node, other) => {
                vec![tcp(node.listen.ip(), other.ip), tcp(other.ip, node.listen.ip())]
            }
            Cut::Multicast(node) => {
                let IpAddr::V4(ip) = node.listen.ip() else { panic!("machines have IPv4") };
                let number = ip.octets()[3];
                vec![format!("oifname \"pc{number}\" ip daddr {MULTICAST_GROUP}")]
            }
        }
    }
}

/// It must outlive the commands that its machines start, on the thread that made it.
pub struct Network {
    switch: Namespace,
    machines: Vec<Namespace>,
    /// The cuts in force. Each is a table of nftables, named by its index.
    cut_count: usize,
}

impl Network {
    /// An ordinary user gets a user namespace around it.
    #[track_caller]
    pub fn create() -> Self {
        for (tool, package) in TOOLS {
            let found = Command::new(tool).arg("-V").env("PATH", tool_path()).output().is_ok();
            assert!(found, "`{tool}` is missing; install {package}, or run tests/peers/install");
        }
        let switch = Namespace::outermost("--net", Ipv4Addr::UNSPECIFIED);
        // Without snooping it floods multicast, as an unmanaged switch does.
        switch.ip("link add name switch up type bridge mcast_snooping 0");
        Self { switch, machines: Vec::new(), cut_count: 0 }
    }

    /// A new PC on the bridge. All of them share one scratch directory.
    #[track_caller]
    pub fn add_machine(&mut self) -> Machine {
        let number = u8::try_from(self.machines.len() + 1).expect("the subnet is full");
        let ip = Ipv4Addr::new(192, 0, 2, number);
        let namespace = Namespace::create(&self.switch.inside, "--net", &[], ip);
        let pid = namespace.holder.id();
        self.switch.ip(&format!("link add name pc{number} type veth peer name eth0 netns {pid}"));
        self.switch.ip(&format!("link set pc{number} master switch up"));
        self.configure(namespace)
    }

    /// A new PC that is not on the bridge, but on a cable to a second card of `machine`. That card
    /// is `eth1`, with the address 198.51.100.1/24 and no route for [`MULTICAST_GROUP`].
    #[track_caller]
    pub fn add_machine_behind(&mut self, machine: &Machine) -> Machine {
        let front = self.machines.iter().find(|it| it.inside.ip == machine.ip).unwrap();
        let ip = Ipv4Addr::new(198, 51, 100, 2);
        let namespace = Namespace::create(&self.switch.inside, "--net", &[], ip);
        let pid = namespace.holder.id();
        front.ip(&format!("link add name eth1 up type veth peer name eth0 netns {pid}"));
        front.ip("address add 198.51.100.1/24 dev eth1");
        self.configure(namespace)
    }

    fn configure(&mut self, namespace: Namespace) -> Machine {
        let machine = namespace.inside.clone();
        namespace.ip("link set lo up");
        namespace.ip(&format!("address add {}/24 dev eth0", machine.ip));
        namespace.ip("link set eth0 up");
        namespace.ip(&format!("route add {MULTICAST_GROUP} dev eth0"));
        self.machines.push(namespace);
        machine
    }

    /// Makes all these cuts at one instant, and waits until they have dropped a packet.
    #[track_caller]
    pub fn cut(&mut self, cuts: &[Cut]) {
        let matches = cuts.iter().flat_map(|cut| cut.matches());
        let rules: String = matches.map(|it| format!("{it} counter name dropped drop\n")).collect();
        let index = self.cut_count;
        let table = format!(
            "table bridge cut{index} {{
                counter dropped {{}}
                chain forward {{
                    type filter hook forward priority {index}
                    {rules}
                }}
            }}"
        );
        self.switch.run("nft", &[&table]);
        self.cut_count += 1;
        wait_until("the cut to drop a packet", || self.dropped_by(index) > 0);
    }

    /// Lifts every cut, and returns how many packets they dropped.
    #[track_caller]
    pub fn heal(&mut self) -> u64 {
        let dropped = (0..self.cut_count).map(|index| self.dropped_by(index)).sum();
        self.switch.run("nft", &["flush ruleset"]);
        self.cut_count = 0;
        dropped
    }

    fn dropped_by(&self, index: usize) -> u64 {
        let command = format!("list counter bridge cut{index} dropped");
        let listing = self.switch.run("nft", &["--json", &command]);
        let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
        let mut objects = listing["nftables"].as_array().into_iter().flatten();
        objects.find_map(|object| object["counter"]["packets"].as_u64()).expect("no counter")
    }
}

pub(crate) struct Namespace {
    pub holder: Process,
    pub inside: Machine,
}

impl Namespace {
    /// `kind` is a flag of `unshare`. An ordinary user gets a user namespace around it.
    #[track_caller]
    pub fn outermost(kind: &str, ip: Ipv4Addr) -> Self {
        let flags: &[_] = if is_root() { &[] } else { &["--user", "--map-root-user"] };
        Self::create(&Machine::loopback(), kind, flags, ip)
    }

    #[track_caller]
    fn create(parent: &Machine, kind: &str, flags: &[&str], ip: Ipv4Addr) -> Self {
        let mut command = parent.command("unshare".as_ref());
        command.args(flags).args([kind, "sh", "-c", "echo inside && exec sleep infinity"]);
        let mut holder = Process::start("namespace", &mut command, &parent.scratch);
        // Until it says so, its pid still stands for the parent's namespace.
        wait_until("a namespace", || {
            assert!(
                !holder.has_ended(),
                "cannot make a namespace ({}); run as root, give a container \
                 CAP_SYS_ADMIN and CAP_NET_ADMIN, or allow user namespaces as docs/chaos.md says",
                holder.log().trim()
            );
            holder.next_line().is_some()
        });
        let user = if is_root() { "" } else { "--user --preserve-credentials" };
        let prefix = format!("nsenter --target {} {kind} {user}", holder.id());
        let prefix = prefix.split_whitespace().map(String::from).collect();
        Self { holder, inside: Machine { ip: ip.into(), prefix, scratch: parent.scratch.clone() } }
    }

    #[track_caller]
    fn ip(&self, command: &str) {
        self.run("ip", &Vec::from_iter(command.split(' ')));
    }

    #[track_caller]
    fn run(&self, tool: &str, arguments: &[&str]) -> String {
        let mut command = self.inside.command(tool.as_ref());
        let output = command.args(arguments).env("PATH", tool_path()).output().unwrap();
        assert!(
            output.status.success(),
            "{tool} {} failed: {}it needs CAP_NET_ADMIN, and the kernel modules bridge, veth, \
             nf_tables and nft_numgen",
            arguments.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Debian keeps `nft` off an ordinary user's path.
fn tool_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default())
}
