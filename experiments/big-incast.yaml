# A thousand hosts send 64 KB each to h1 at once, which is 120 times its port's buffer, while short messages try to get through.
# The messages' bytes need 5.53 ms on h1's link, with Homa's headers.
backend: sim
topology: { leaves: 32, spines: 8, hosts_per_leaf: 32, link: 100Gbit, uplink: 400Gbit, buffer: 512KiB }
transports: [homa]
duration: 5ms
traffic:
  - { name: bulk,  pattern: incast, to: h1, fan_in: 1000, sizes: 64KB, rounds: 1 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 200000/s }
cases:
  - { name: plain, homa.ecn: false, homa.trim: false }
  - { name: ours }
sweep: { seed: [1, 2, 3, 4, 5] }
