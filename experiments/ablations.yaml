# What each of Homa's mechanisms buys: each case takes one away.
backend: sim
topology: { kind: leaf-spine, leaves: 4, spines: 4, hosts_per_leaf: 4, link: 10Gbit }
transports: [homa]
warmup: 20ms
duration: 60ms
homa: { ecn: false, trim: false }
traffic:
  - { name: w4, pattern: all-to-all, sizes: w4, load: 0.8 }
cases:
  - { name: Homa }
  - { name: one priority, priorities: 1 }
  - { name: stale cutoffs, controller.cutoffs: w1 }
  - { name: no overcommitment, homa.overcommit: 1 }
  - { name: no spraying, controller.spray: false }
sweep: { seed: [1, 2, 3] }
