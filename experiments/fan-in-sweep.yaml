# Short calls during an incast, against its fan-in and the number of priorities.
backend: sim
topology: { kind: star, hosts: 65, link: 10Gbit }
transports: [homa, dctcp]
duration: 30ms
traffic:
  - { name: bulk,  pattern: incast, to: h1, fan_in: 4, sizes: 100KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 50000/s, response: 50B }
sweep: { fan_in: [4, 16, 64], priorities: [1, 8], seed: [1, 2, 3] }
