# W3's tail against load.
backend: sim
topology: { kind: star, hosts: 16, link: 10Gbit }
transports: [homa, tcp, dctcp]
duration: 10ms
traffic:
  - { name: w3, pattern: all-to-all, sizes: w3, load: 0.8 }
sweep: { load: [0.3, 0.5, 0.7, 0.8], seed: [1, 2, 3] }
