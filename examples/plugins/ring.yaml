# cargo run --example ring -- run ring.yaml, with or without --backend sim
topology: { kind: ring, switches: 4, hosts_per_switch: 1, link: 20Mbit }
transports: [homa, tcp]
duration: 500ms
timeout: 30s
traffic:
  - { name: calls, pattern: fan-in, from: h4, to: h1, sizes: 1KB, rate: 200/s }
sweep: { topology.cut: [false, true] }
