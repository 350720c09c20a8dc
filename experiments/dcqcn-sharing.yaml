# How DCQCN shares a link between two RoCE flows that always have more to send. The second joins when the first has had the link for 2 ms.
backend: sim
topology: { kind: star, hosts: 3, link: 25Gbit }
transports: [roce]
roce: { queue_pairs: 1 }
warmup: 0s
duration: 100ms
traffic:
  - { name: first,  pattern: incast, from: h2, to: h1, sizes: 256KB, load: 0.6 }
  - { name: second, pattern: incast, from: h3, to: h1, sizes: 256KB, load: 0.6, start: 2ms }
sweep: { roce.dcqcn: [connectx, paper] }
