# Homa against every rival that can be simulated, on 32 hosts at 400 Gbit/s. docs/rivals.md has the results.
#
# Each case gives each rival its best setting for that case's figures. So a workload with both short and long messages
# is here twice. `validation/race.py tune` writes the lines under `per_transport`; a rival with none is best at its defaults.
backend: sim
topology: { leaves: 4, spines: 8, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 2MB }
transports: [homa, homa-linux, uet, uet-prio, uet-rccc, roce-sr, roce-sr-prio, swift, hpcc, roce, roce-prio, tcp, tcp-prio, dctcp, iwarp, infiniband, omni-path]
timeout: 100ms
sweep: { seed: [1, 2, 3, 4, 5] }
cases:
  - name: w4-short
    warmup: 200us
    duration: 600us
    traffic: [{ name: w4, pattern: all-to-all, sizes: w4, load: 0.8 }]
    per_transport:
      uet: { trim_threshold: 122902B, ecn_threshold: 49796B, target_delay: 1091ns }
      uet-prio: { short_bytes: 7272B }
      uet-rccc: { trim_threshold: 122902B }
      roce-sr: { queue_pairs: 4, window: 1.1 }
      roce-sr-prio: { short_bytes: 7272B }
      swift: { target_delay: 5090ns, scaling_range: 970ns }
      hpcc: { utilisation: 0.9, warm: true }
      tcp: { ecn_threshold: 60600B }
      dctcp: { dctcp_threshold: 30300B }
      tcp-prio: { connections: 64, short_bytes: 24240B }
      iwarp: { dctcp_threshold: 30300B }
      roce: { ecn_threshold: 250000B, dcqcn: connectx }
      roce-prio: { short_bytes: 24240B }
      infiniband: { short_bytes: 24240B }
      omni-path: { short_bytes: 24240B }
  - name: w4-long
    warmup: 200us
    duration: 600us
    traffic: [{ name: w4, pattern: all-to-all, sizes: w4, load: 0.8 }]
    per_transport:
      uet: { target_delay: 1091ns }
      uet-prio: { short_bytes: 969600B, window: 1.1 }
      uet-rccc: { window: 1.1 }
      roce-sr: { dcqcn: connectx, window: 0.5 }
      roce-sr-prio: { short_bytes: 969600B }
      dctcp: { dctcp_threshold: 121200B }
      tcp-prio: { ecn_threshold: 242400B }
      iwarp: { dctcp_threshold: 121200B }
      roce: { ecn_threshold: 250000B, dcqcn: connectx }
      infiniband: { short_bytes: 969600B }
      omni-path: { short_bytes: 969600B }
  - name: incast-short
    duration: 2ms
    traffic:
      - { name: bulk, pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
      - { name: calls, pattern: fan-in, to: h1, sizes: 50B, rate: 1000000/s, response: 50B }
    per_transport:
      uet: { window: 1.1, trim_threshold: 122902B, ecn_threshold: 49796B, warm: true }
      uet-rccc: { window: 1.1, trim_threshold: 122902B }
      roce-sr: { window: 0.5, ecn_threshold: 60600B, balancing: oblivious }
      hpcc: { warm: true }
      tcp: { connections: 64, rto_min: 14544ns }
      dctcp: { connections: 64 }
      roce: { ecn_threshold: 250000B }
  - name: incast-long
    duration: 2ms
    traffic:
      - { name: bulk, pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
      - { name: calls, pattern: fan-in, to: h1, sizes: 50B, rate: 1000000/s, response: 50B }
    per_transport:
      uet: { trim_threshold: 983216B }
      uet-prio: { trim_threshold: 491608B }
      roce-sr: { dcqcn: off }
      swift: { connections: 4 }
      hpcc: { utilisation: 1 }
      tcp: { ecn_threshold: 242400B }
      dctcp: { dctcp_threshold: 242400B }
      tcp-prio: { ecn_threshold: 242400B, ecn: false }
      iwarp: { dctcp_threshold: 121200B }
      roce: { ecn_threshold: 2000000B, dcqcn: off }
  - name: slow-links
    # Two of the eight spines run at a quarter of the rate, and the controller does not know.
    controller: { reroute_after: never }
    events: [{ at: 0s, switch: spine1, rate: 100Gbit }, { at: 0s, switch: spine2, rate: 100Gbit }]
    traffic: [{ name: permutation, pattern: permutation, sizes: 8MB, rounds: 1 }]
    per_transport:
      uet: { window: 2, paths: 256 }
      uet-prio: { window: 2, paths: 256 }
      roce-sr: { dcqcn: off }
      swift: { target_delay: 5090ns }
      hpcc: { utilisation: 1 }
      roce: { ecn_threshold: 2000000B }
  - name: moe
    traffic: [{ name: moe, pattern: moe, sizes: 128KB, compute: 20us, rounds: 2 }]
    per_transport:
      hpcc: { utilisation: 0.98 }
      tcp: { ecn_threshold: 242400B }
      dctcp: { dctcp_threshold: 242400B }
      tcp-prio: { ecn_threshold: 242400B, connections: 1 }
      iwarp: { dctcp_threshold: 121200B }
  - name: all-reduce
    # Eight rings, each with one host under each leaf.
    traffic: [{ name: rings, pattern: all-reduce, group: 4, stride: 8, sizes: 8MB, rounds: 1 }]
    per_transport:
      swift: { target_delay: 21816ns, connections: 4 }
      hpcc: { utilisation: 1, additive: 10240000000bit, queue_pairs: 4 }
      tcp: { ecn_threshold: 484800B }
      dctcp: { dctcp_threshold: 484800B }
      tcp-prio: { ecn_threshold: 484800B }
      iwarp: { dctcp_threshold: 484800B }
      roce: { mark_on_dequeue: true }
  - name: inference-first-token
    # A small model, computed fast enough that its KV cache loads the network.
    traffic:
      - { name: chat, pattern: inference, requests: 50, request_rate: 40000, prompt_tokens: 200, output_tokens: 20,
          kv_bytes_per_token: 32KiB, layers: 16, prefill_rate: 1400000, token_time: 10us }
    per_transport:
      uet: { connections: 1 }
      uet-prio: { short_bytes: 969600B }
      uet-rccc: { connections: 1 }
      roce-sr: { dcqcn: off, queue_pairs: 1 }
      roce-sr-prio: { short_bytes: 969600B }
      hpcc: { utilisation: 1 }
      tcp: { ecn_threshold: 484800B }
      dctcp: { dctcp_threshold: 242400B }
      tcp-prio: { ecn_threshold: 242400B }
      iwarp: { dctcp_threshold: 121200B }
      roce: { ecn_threshold: 2000000B }
      infiniband: { short_bytes: 969600B }
      omni-path: { short_bytes: 969600B }
  - name: inference-later-tokens
    traffic:
      - { name: chat, pattern: inference, requests: 50, request_rate: 40000, prompt_tokens: 200, output_tokens: 20,
          kv_bytes_per_token: 32KiB, layers: 16, prefill_rate: 1400000, token_time: 10us }
    per_transport:
      uet: { connections: 1, window: 2, ecn_threshold: 99593B, target_delay: 1091ns }
      uet-rccc: { connections: 1, trim_threshold: 122902B, ecn_threshold: 49796B, balancing: reps }
      roce-sr: { dcqcn: connectx, queue_pairs: 1, window: 0.5 }
      swift: { target_delay: 5090ns, scaling_range: 970ns, connections: 1 }
      hpcc: { utilisation: 0.9, min_rate: 400000000bit, queue_pairs: 1 }
      tcp: { ecn_threshold: 60600B, connections: 1 }
      dctcp: { connections: 1 }
      iwarp: { dctcp_threshold: 30300B, connections: 1 }
      roce: { ecn_threshold: 250000B, dcqcn: connectx, queue_pairs: 1 }
      roce-prio: { queue_pairs: 1 }
      infiniband: { queue_pairs: 1 }
      omni-path: { queue_pairs: 1 }
