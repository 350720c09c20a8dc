# The traffic changes from W2 to W4 after six seconds, and nobody tells the controller.
# It sees the change in the switch's size histogram, and the cutoffs follow.
topology: { kind: star, hosts: 5, link: 200Mbit }
transports: [homa]
duration: 20s
warmup: 0s
controller: { mode: watch, interval: 2s }
traffic:
  - { name: w2, pattern: fan-in, to: h1, sizes: w2, rate: 3000/s, stop: 6s }
  - { name: w4, pattern: fan-in, to: h1, sizes: w4, load: 0.8, start: 6s }
