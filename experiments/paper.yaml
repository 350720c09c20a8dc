# The Homa paper's simulation (SIGCOMM 2018, section 5.2): 144 hosts at 80% load, on each of its five workloads.
# The longer a workload's messages are, the longer the network needs to fill and to be measured.
backend: sim
topology: { kind: leaf-spine, leaves: 9, spines: 4, hosts_per_leaf: 16, link: 10Gbit, uplink: 40Gbit }
transports: [homa]
homa: { ecn: false, trim: false }
traffic:
  - { name: all, pattern: all-to-all, sizes: w1, load: 0.8 }
cases:
  - { name: w1, sizes: w1, warmup: 500us, duration: 1ms }
  - { name: w2, sizes: w2, warmup: 1ms, duration: 2ms }
  - { name: w3, sizes: w3, warmup: 10ms, duration: 10ms }
  - { name: w4, sizes: w4, warmup: 20ms, duration: 105ms }
  - { name: w5, sizes: w5, warmup: 50ms, duration: 100ms }
