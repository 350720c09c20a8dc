# The default incast at 10 Mbit/s and a tenth of the size, which stock BMv2 sustains on two cores.
# Run it with `--switch bmv2`.
topology: { kind: star, hosts: 9, link: 10Mbit, buffer: 256KiB }
transports: [homa, tcp, tcp-prio]
duration: 5s
traffic:
  - { name: bulk,  pattern: incast, to: h1, sizes: 50KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 100/s, response: 50B }
