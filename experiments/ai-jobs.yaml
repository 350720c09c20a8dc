# Four AI jobs at once, beside bulk transfers that take half of every link. The table of jobs shows how long
# their GPUs wait for the network.
backend: sim
topology: { kind: leaf-spine, leaves: 4, spines: 2, hosts_per_leaf: 4, link: 100Gbit, uplink: 200Gbit }
transports: [homa, tcp, dctcp, tcp-prio]
warmup: 1ms
duration: 20ms
traffic:
  - { name: kv-cache, pattern: kv-cache, fan_in: 4, sizes: 16KB, compute: 100us, rounds: 25 }
  - { name: barrier, pattern: barrier, sizes: 64B, compute: 200us, rounds: 15 }
  - { name: all-reduce, pattern: all-reduce, sizes: 1MB, compute: 1ms, rounds: 3 }
  - { name: moe, pattern: moe, sizes: 16KB, compute: 400us, rounds: 7 }
  - { name: bulk, pattern: all-to-all, sizes: 2MB, load: 0.5 }
