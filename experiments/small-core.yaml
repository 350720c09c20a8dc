# congested-core at a scale that runs live. A host sends 8 messages in 15 to the other rack.
topology: { leaves: 2, spines: 1, hosts_per_leaf: 8, link: 50Mbit, uplink: 100Mbit, buffer: 64MiB, ecn_threshold: 10KB }
transports: [homa]
homa: { resend_after: 1s }
duration: 6s
timeout: 30s
traffic:
  - { name: w4, pattern: all-to-all, sizes: w4, load: 0.42 }
cases:
  - { name: plain, homa.ecn: false, homa.trim: false }
  - { name: ours }
sweep: { seed: [1, 2, 3, 4, 5] }
