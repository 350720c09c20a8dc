# The goals that Homa is held to in docs/extensions.md, on the fabric of rivals.yaml. That race has the goals for MoE,
# all-reduce and inference. `validation/goals.py tune` writes the lines under `per_transport`.
backend: sim
topology: { leaves: 4, spines: 8, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 2MB }
transports: [homa]
timeout: 100ms
sweep: { seed: [1, 2, 3, 4, 5] }
cases:
  - name: calls
    transports: [homa, uet, uet-prio, roce-sr-prio, roce-prio, tcp-prio]
    duration: 300us
    traffic:
      - { name: calls, pattern: all-to-all, sizes: 256B, response: 256B, rate: 10000000/s }
      - { name: bulk, pattern: all-to-all, sizes: 1MB, load: 0.6 }
    per_transport:
      uet: { window: 1.1, trim_threshold: 122902B, target_delay: 1091ns }
  - name: bulk
    transports: [homa, uet, uet-prio, roce-sr, roce-sr-prio]
    duration: 1ms
    traffic: [{ name: w5, pattern: all-to-all, sizes: w5, load: 0.6 }]
  - name: slow-p4
    transports: [homa, uet]
    topology: { leaves: 4, spines: 8, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 2MB, switches: p4 }
    controller: { reroute_after: never }
    events: [{ at: 0s, link: [leaf1, spine1], rate: 100Gbit }, { at: 0s, link: [leaf1, spine2], rate: 100Gbit }]
    traffic: [{ name: permutation, pattern: permutation, sizes: 8MB, rounds: 1 }]
    per_transport:
      uet: { window: 2 }
  - name: slow-stock
    transports: [homa, uet]
    topology: { leaves: 4, spines: 8, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 2MB, switches: stock }
    controller: { reroute_after: never }
    events: [{ at: 0s, link: [leaf1, spine1], rate: 100Gbit }, { at: 0s, link: [leaf1, spine2], rate: 100Gbit }]
    traffic: [{ name: permutation, pattern: permutation, sizes: 8MB, rounds: 1 }]
    per_transport:
      uet: { window: 1.1, ecn_threshold: 99593B, balancing: reps }
  - name: dead-p4
    transports: [homa, uet]
    topology: { leaves: 4, spines: 8, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 2MB, switches: p4 }
    controller: { reroute_after: never }
    events: [{ at: 20us, link: [leaf1, spine1], state: down }]
    traffic: [{ name: permutation, pattern: permutation, sizes: 8MB, rounds: 1 }]
    per_transport:
      uet: { window: 3 }
  - name: dead-stock
    transports: [homa, uet]
    topology: { leaves: 4, spines: 8, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 2MB, switches: stock }
    controller: { reroute_after: never }
    events: [{ at: 20us, link: [leaf1, spine1], state: down }]
    traffic: [{ name: permutation, pattern: permutation, sizes: 8MB, rounds: 1 }]
    per_transport:
      uet: { window: 2, paths: 256 }
  - name: loss-0.1
    transports: [homa, uet-prio, roce-sr-prio, swift, tcp-prio]
    faults: { loss: 0.1% }
    duration: 200us
    traffic:
      - { name: calls, pattern: all-to-all, sizes: 256B, response: 256B, rate: 10000000/s }
      - { name: w4, pattern: all-to-all, sizes: w4, load: 0.4 }
    per_transport:
      uet-prio: { short_bytes: 7272B, window: 1.1, trim_threshold: 122902B }
      roce-sr-prio: { short_bytes: 7272B, ecn_threshold: 60600B }
      swift: { target_delay: 5090ns, scaling_range: 38784ns }
      tcp-prio: { ecn_threshold: 484800B }
  - name: loss-1
    transports: [homa, uet-prio, roce-sr-prio, swift, tcp-prio]
    faults: { loss: 1% }
    duration: 200us
    traffic:
      - { name: calls, pattern: all-to-all, sizes: 256B, response: 256B, rate: 10000000/s }
      - { name: w4, pattern: all-to-all, sizes: w4, load: 0.4 }
    per_transport:
      uet-prio: { trim_threshold: 122902B, balancing: bitmap }
      roce-sr-prio: { short_bytes: 7272B }
      tcp-prio: { ecn_threshold: 484800B }
  - name: loss-5
    transports: [homa, uet-prio, roce-sr-prio, swift, tcp-prio]
    faults: { loss: 5% }
    duration: 200us
    traffic:
      - { name: calls, pattern: all-to-all, sizes: 256B, response: 256B, rate: 10000000/s }
      - { name: w4, pattern: all-to-all, sizes: w4, load: 0.4 }
    per_transport:
      uet-prio: { trim_threshold: 122902B, ecn_threshold: 49796B, target_delay: 7272ns }
      roce-sr-prio: { short_bytes: 969600B, queue_pairs: 1, window: 3 }
      swift: { scaling_range: 38784ns }
      tcp-prio: { ecn_threshold: 242400B }
  - name: w1
    warmup: 6us
    duration: 2us
    traffic: [{ name: all, pattern: all-to-all, sizes: w1, load: 0.8 }]
  - name: w2
    warmup: 6us
    duration: 4us
    traffic: [{ name: all, pattern: all-to-all, sizes: w2, load: 0.8 }]
  - name: w3
    warmup: 10us
    duration: 20us
    traffic: [{ name: all, pattern: all-to-all, sizes: w3, load: 0.8 }]
  - name: w4
    warmup: 200us
    duration: 600us
    traffic: [{ name: all, pattern: all-to-all, sizes: w4, load: 0.8 }]
  - name: w5
    warmup: 500us
    duration: 2ms
    traffic: [{ name: all, pattern: all-to-all, sizes: w5, load: 0.8 }]
  - name: moe
    # This has no goal of its own, and shows what the mechanisms add.
    duration: 200us
    traffic:
      - { name: moe, pattern: moe, sizes: 128KB, compute: 20us, rounds: 2 }
      - { name: calls, pattern: all-to-all, sizes: 256B, response: 256B, rate: 10000000/s }
  - name: core
    # W4 fills 90% of a core that is oversubscribed 4:1. With the usual RTO plain Homa would send copies into its queue.
    topology: { leaves: 4, spines: 2, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 256MB }
    homa.resend_after: 5ms
    warmup: 500us
    duration: 3ms
    traffic: [{ name: w4, pattern: all-to-all, sizes: w4, load: 0.29 }]
  - name: core-plain
    topology: { leaves: 4, spines: 2, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 256MB }
    homa: { resend_after: 5ms, ecn: false, trim: false }
    warmup: 500us
    duration: 3ms
    traffic: [{ name: w4, pattern: all-to-all, sizes: w4, load: 0.29 }]
