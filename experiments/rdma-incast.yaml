# Every simulated transport on a 32-to-1 incast, with 50-byte lookups beside it.
backend: sim
topology: { kind: star, hosts: 33, link: 100Gbit, buffer: 2MiB }
transports: [homa, tcp, dctcp, tcp-prio, udp, roce, roce-prio, roce-v1, iwarp, infiniband, omni-path]
duration: 20ms
timeout: 200ms
traffic:
  - { name: bulk,  pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 200000/s, response: 50B }
