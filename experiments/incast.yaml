# Eight hosts send 500 KB each to h1 at the same instant, again and again, while
# 50-byte lookups try to get through. `homafab run` does this when given no file.
topology: { kind: star, hosts: 9, link: 125Mbit, buffer: 256KiB }
priorities: 8
transports: [homa, tcp, tcp-bbr, tcp-prio]
duration: 5s
seed: 1
traffic:
  - { name: bulk,  pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 400/s, response: 50B }
