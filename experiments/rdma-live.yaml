# The default incast at 100 Mbit/s, with real packets, against UDP and RDMA.
topology: { kind: star, hosts: 9, link: 100Mbit, buffer: 256KiB }
transports: [homa, udp, roce, roce-prio, roce-v1, iwarp]
duration: 3s
traffic:
  - { name: bulk,  pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 400/s, response: 50B }
