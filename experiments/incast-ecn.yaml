# The default incast without BBR, to see what ECN does for TCP. Set `ecn` to false to see TCP as Linux ships it:
# ECN shortens its queues more than any other setting does.
topology: { kind: star, hosts: 9, link: 125Mbit, buffer: 256KiB }
transports: [homa, tcp, tcp-prio]
tcp: { ecn: true }
traffic:
  - { name: bulk,  pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 400/s, response: 50B }
