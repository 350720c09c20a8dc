# Would Homa help my cluster? Put in your own fabric and traffic, and give this file to `homafab run`.
#
# `homafab schema --format markdown` describes every key. KB is 1,000 bytes and KiB 1,024. Rates and times need a unit.

# `sim` is virtual time, which takes any rate and thousands of hosts.
# `netns` sends real packets through this machine, and keeps up with about 1 Gbit/s.
backend: sim

# The fabric: 4 racks of 8 hosts, named h1 to h32. Other kinds are star, fat-tree, rail and file.
topology:
  kind: leaf-spine
  leaves: 4
  spines: 4
  hosts_per_leaf: 8
  link: 100Gbit         # from each host to its leaf
  uplink: 200Gbit       # from each leaf to each spine
  buffer: 1MiB          # for each switch port
  switches: p4          # or `stock`: only DSCP queues, ECMP, ECN and PFC

# Homa, and what you could buy instead: Ultra Ethernet and RoCE, each with a higher class for short messages, and DCTCP.
transports: [homa, uet-prio, roce-sr-prio, dctcp]

# How long messages keep starting. A P99 needs 1,000 messages, and the report says if it had too few.
duration: 4ms

traffic:
  # Calls between all hosts, which fill 40% of each link.
  # `sizes` is one size, a preset from w1 to w5, or a file with your own: a CDF, a histogram, a list or a capture.
  - { name: calls, pattern: all-to-all, sizes: w4, load: 0.4 }
  # Half of the hosts also train a model: they compute, and then add up their gradients.
  - { name: gradients, pattern: all-reduce, hosts: h1-h16, sizes: 4MB, compute: 200us, rounds: 3 }
  # To replay your own log, with the columns start_us, src, dst and bytes:
  # - { name: log, pattern: trace, file: log.csv }

# A link fails, and the controller mends the routes a little later.
events:
  - { at: 500us, link: [leaf1, spine1], state: down }
controller: { reroute_after: 500us }

# Rivals have defaults that follow from the path. Settings of your own go in their sections:
# uet: { window: 2 }

# To see how far other arrivals move each figure, run several seeds. Any other key can be swept too.
# sweep: { seed: [1, 2, 3], load: [0.2, 0.4] }
