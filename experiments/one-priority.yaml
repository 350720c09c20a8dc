# The default incast with a single queue: what is left of Homa without the switch's help.
topology: { kind: star, hosts: 9, link: 125Mbit, buffer: 256KiB }
priorities: 1
transports: [homa]
traffic:
  - { name: bulk,  pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 400/s, response: 50B }
