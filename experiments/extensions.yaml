# Do our extensions harm the Homa paper's five workloads, on a fabric where they have nothing to mend?
backend: sim
topology: { leaves: 4, spines: 2, hosts_per_leaf: 4, link: 10Gbit, uplink: 20Gbit }
transports: [homa]
traffic:
  - { name: all, pattern: all-to-all, sizes: w1, load: 0.8 }
cases:
  - { name: w1 plain, sizes: w1, warmup: 200us, duration: 1ms, homa.ecn: false, homa.trim: false }
  - { name: w1 ours, sizes: w1, warmup: 200us, duration: 1ms }
  - { name: w2 plain, sizes: w2, warmup: 500us, duration: 2ms, homa.ecn: false, homa.trim: false }
  - { name: w2 ours, sizes: w2, warmup: 500us, duration: 2ms }
  - { name: w3 plain, sizes: w3, warmup: 2ms, duration: 8ms, homa.ecn: false, homa.trim: false }
  - { name: w3 ours, sizes: w3, warmup: 2ms, duration: 8ms }
  - { name: w4 plain, sizes: w4, warmup: 5ms, duration: 30ms, homa.ecn: false, homa.trim: false }
  - { name: w4 ours, sizes: w4, warmup: 5ms, duration: 30ms }
  - { name: w5 plain, sizes: w5, warmup: 20ms, duration: 250ms, homa.ecn: false, homa.trim: false }
  - { name: w5 ours, sizes: w5, warmup: 20ms, duration: 250ms }
sweep: { seed: [1, 2, 3, 4, 5] }
