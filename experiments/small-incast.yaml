# big-incast at a scale that runs live: 32 hosts send 64 KB each to h1, which is 31 times its port's buffer.
# The messages' bytes need 177 ms on h1's link, with Homa's headers.
topology: { hosts: 33, link: 100Mbit, buffer: 64KiB }
transports: [homa]
duration: 160ms
timeout: 10s
traffic:
  - { name: bulk,  pattern: incast, to: h1, sizes: 64KB, rounds: 1 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 1000/s }
cases:
  - { name: plain, homa.ecn: false, homa.trim: false }
  - { name: ours }
sweep: { seed: [1, 2, 3, 4, 5] }
