# W4 fills 90% of a core that is oversubscribed 4:1, with buffers that never overflow.
# A host sends 48 messages in 63 to other racks, so the load on its own link is 0.9 / 4 * 63 / 48.
backend: sim
topology: { leaves: 4, spines: 1, hosts_per_leaf: 16, link: 10Gbit, uplink: 40Gbit, buffer: 64MiB, ecn_threshold: 10KB }
transports: [homa]
warmup: 10ms
duration: 40ms
traffic:
  - { name: w4, pattern: all-to-all, sizes: w4, load: 0.295 }
cases:
  - { name: plain, homa.ecn: false, homa.trim: false }
  - { name: ours }
  # Linux's timer. With the usual one, plain Homa takes bytes that wait in this core for lost, and the copies add to the queue.
  - { name: patient plain, homa.resend_after: 5ms, homa.ecn: false, homa.trim: false }
  - { name: patient ours, homa.resend_after: 5ms }
sweep: { seed: [1, 2, 3, 4, 5] }
