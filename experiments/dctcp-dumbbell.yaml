# Long DCTCP flows that share one link between two racks. validation/dctcp.py runs the same in ns-3.
backend: sim
topology: { leaves: 2, spines: 1, hosts_per_leaf: 8, link: 1Gbit, delay: 20us, buffer: 512KiB, ecn_threshold: 30KB }
transports: [dctcp]
duration: 450ms  # the queue is averaged over this, in which no flow can finish
traffic:
  - { name: long, pattern: incast, to: h1, fan_in: 2, sizes: 60MB, rounds: 1 }
sweep: { fan_in: [2, 4, 8] }
