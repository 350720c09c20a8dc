# A 64-to-1 incast from one rack to another, over a core that could carry all of it. The victim goes between
# two other hosts, and shares only the core. With PFC, the pauses spread back and stop it too.
backend: sim
topology: { leaves: 2, spines: 1, hosts_per_leaf: 65, link: 10Gbit, uplink: 800Gbit }
transports: [roce]
duration: 10ms
traffic:
  - { name: incast, pattern: incast, to: h66, fan_in: 64, sizes: 200KB, rounds: 1 }
  - { name: victim, pattern: fan-in, from: h1, to: h67, sizes: 1KB, rate: 50000/s }
sweep: { roce.pfc: [true, false] }
