# Long DCTCP flows that share one link between two racks. validation/dctcp.py runs the same in ns-3.
backend: sim
topology: { leaves: 2, spines: 1, hosts_per_leaf: 8, link: 1Gbit, delay: 20us, buffer: 512KiB, ecn_threshold: 30KB }
transports: [dctcp]
duration: 300ms
traffic:
  - { name: long, pattern: incast, to: h1, fan_in: 2, sizes: 20MB, rounds: 1 }
sweep: { fan_in: [2, 4, 8] }
