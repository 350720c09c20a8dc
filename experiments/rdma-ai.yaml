# Every simulated transport on two AI jobs, beside bulk transfers that take half of every link.
backend: sim
topology: { kind: star, hosts: 16, link: 100Gbit, buffer: 2MiB }
transports: [homa, tcp, dctcp, tcp-prio, udp, roce, roce-prio, roce-v1, iwarp, infiniband, omni-path]
warmup: 1ms
duration: 8ms
timeout: 20ms
traffic:
  - { name: kv-cache, pattern: kv-cache, fan_in: 4, sizes: 16KB, compute: 100us, rounds: 25 }
  - { name: moe, pattern: moe, sizes: 16KB, compute: 400us, rounds: 8 }
  - { name: bulk, pattern: all-to-all, sizes: 2MB, load: 0.5 }
