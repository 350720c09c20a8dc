# cargo run --example relay -- run relay.yaml
backend: sim
topology: { hosts: 4, link: 10Gbit }
transports: [homa, dctcp]
traffic:
  - { name: stages, pattern: relay, sizes: 100KB, rounds: 5 }
