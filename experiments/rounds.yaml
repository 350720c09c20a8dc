# Goodput: each incast starts as soon as the last has finished.
topology: { kind: star, hosts: 9, link: 125Mbit, buffer: 256KiB }
traffic:
  - { name: bulk, pattern: incast, to: h1, sizes: 500KB, rounds: 12 }
