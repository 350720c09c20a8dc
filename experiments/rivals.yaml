# Homa against every rival that can be simulated, on 32 hosts at 400 Gbit/s. docs/rivals.md has the results.
#
# Each case gives each rival its best setting for that case's figures. So a workload with both short and long messages
# is here twice. `validation/race.py tune` writes the lines under `per_transport`; a rival with none is best at its defaults.
backend: sim
topology: { leaves: 4, spines: 8, hosts_per_leaf: 8, link: 400Gbit, mtu: 4200, buffer: 2MB }
transports: [homa, uet, uet-prio, uet-rccc, roce-sr, roce-sr-prio, swift, hpcc, roce, roce-prio, tcp, tcp-prio, dctcp, iwarp, infiniband, omni-path]
timeout: 100ms
sweep: { seed: [1, 2, 3] }
cases:
  - name: w4-short
    warmup: 200us
    duration: 600us
    traffic: [{ name: w4, pattern: all-to-all, sizes: w4, load: 0.8 }]
  - name: w4-long
    warmup: 200us
    duration: 600us
    traffic: [{ name: w4, pattern: all-to-all, sizes: w4, load: 0.8 }]
  - name: incast-short
    duration: 2ms
    traffic:
      - { name: bulk, pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
      - { name: calls, pattern: fan-in, to: h1, sizes: 50B, rate: 1000000/s, response: 50B }
  - name: incast-long
    duration: 2ms
    traffic:
      - { name: bulk, pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
      - { name: calls, pattern: fan-in, to: h1, sizes: 50B, rate: 1000000/s, response: 50B }
  - name: slow-links
    # Two of the eight spines run at a quarter of the rate, and the controller does not know.
    controller: { reroute_after: never }
    events: [{ at: 0s, switch: spine1, rate: 100Gbit }, { at: 0s, switch: spine2, rate: 100Gbit }]
    traffic: [{ name: permutation, pattern: permutation, sizes: 8MB, rounds: 1 }]
  - name: moe
    traffic: [{ name: moe, pattern: moe, sizes: 128KB, compute: 20us, rounds: 2 }]
  - name: all-reduce
    # Eight rings, each with one host under each leaf.
    traffic: [{ name: rings, pattern: all-reduce, group: 4, stride: 8, sizes: 8MB, rounds: 1 }]
  - name: inference-first-token
    # A small model, computed fast enough that its KV cache loads the network.
    traffic:
      - { name: chat, pattern: inference, requests: 50, request_rate: 40000, prompt_tokens: 200, output_tokens: 20,
          kv_bytes_per_token: 32KiB, layers: 16, prefill_rate: 1400000, token_time: 10us }
  - name: inference-later-tokens
    traffic:
      - { name: chat, pattern: inference, requests: 50, request_rate: 40000, prompt_tokens: 200, output_tokens: 20,
          kv_bytes_per_token: 32KiB, layers: 16, prefill_rate: 1400000, token_time: 10us }
