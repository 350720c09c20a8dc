# W4 on the Homa paper's topology, against TCP and DCTCP with a connection for each message in flight.
backend: sim
topology: { kind: leaf-spine, leaves: 9, spines: 4, hosts_per_leaf: 16, link: 10Gbit, uplink: 40Gbit }
transports: [homa, tcp, dctcp]
warmup: 20ms
duration: 105ms
homa: { ecn: false, trim: false }
traffic:
  - { name: w4, pattern: all-to-all, sizes: w4, load: 0.8 }
