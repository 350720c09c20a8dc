# W3 between all hosts of a small leaf-spine. Homa's packets are sprayed, and TCP's flows are hashed.
topology: { kind: leaf-spine, leaves: 3, spines: 2, hosts_per_leaf: 3, link: 20Mbit, uplink: 40Mbit }
transports: [homa, tcp, tcp-prio]
timeout: 30s
traffic:
  - { name: w3, pattern: all-to-all, sizes: w3, load: 0.6 }
