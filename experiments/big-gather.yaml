# The same as big-incast, but h1 calls the thousand hosts, and the 64 KB are their responses.
backend: sim
topology: { leaves: 32, spines: 8, hosts_per_leaf: 32, link: 100Gbit, uplink: 400Gbit, buffer: 512KiB }
transports: [homa]
duration: 5ms
traffic:
  - { name: bulk,  pattern: gather, to: h1, fan_in: 1000, sizes: 64KB, rounds: 1 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 200000/s }
cases:
  - { name: plain, homa.ecn: false, homa.trim: false }
  - { name: incast control alone, homa.ecn: false, homa.trim: false, homa.incast_control: true }
  - { name: ours }
sweep: { seed: [1, 2, 3, 4, 5] }
