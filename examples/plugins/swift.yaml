# cargo run --example swift -- run swift.yaml, with or without --backend sim
topology: { hosts: 5, link: 50Mbit }
transports: [homa, swift]
duration: 1s
timeout: 30s
traffic:
  - { name: bulk,  pattern: incast, sizes: 200KB, load: 0.7 }
  - { name: short, pattern: fan-in, sizes: 50B, rate: 400/s, response: 50B }
