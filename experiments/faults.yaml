# A network that loses, duplicates and reorders packets. Every message should still arrive once and intact.
topology: { kind: star, hosts: 5, link: 100Mbit }
transports: [homa, tcp]
duration: 3s
timeout: 20s
faults: { loss: 0.05, duplicate: 0.05, reorder: 0.05 }
traffic:
  - { name: bulk,  pattern: all-to-all, sizes: 200KB, load: 0.2, response: 20KB }
  - { name: short, pattern: all-to-all, sizes: 50B, rate: 500/s, response: 50B }
