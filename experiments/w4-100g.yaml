# W4 at 80% load among 40 hosts at 100 Gbit/s: the size of the cluster on which Linux Homa was measured.
backend: sim
topology: { kind: star, hosts: 40, link: 100Gbit }
transports: [homa, tcp, dctcp, tcp-prio]
warmup: 5ms
duration: 15ms
homa: { ecn: false, trim: false }
# CUBIC's best setting, by validation/rivals.py. DCTCP's is its default.
tcp: { ecn_threshold: 47KB }
traffic:
  - { name: w4, pattern: all-to-all, sizes: w4, load: 0.8 }
