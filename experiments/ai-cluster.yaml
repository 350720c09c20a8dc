# 512 GPUs on rails at 400 Gbit/s train and serve, while a link fails. Half of them train a mixture of experts, and the
# other half serve requests. The link is between a leaf and a spine, and fails after 2 ms.
# The GPUs compute about 100 times faster than real ones, so that a few
# milliseconds hold several steps.
backend: sim
topology: { kind: rail, servers: 64, gpus_per_server: 8, spines: 8, link: 400Gbit }
transports: [homa, uet, roce-sr]
controller: { reroute_after: 500us }
events:
  - { at: 2ms, link: [leaf1, spine1], state: down }
traffic:
  # The gradients' rings keep to the rails, and use NVLink inside a server.
  - { name: gradients, pattern: all-reduce, hosts: h1-h256, sizes: 64MB, compute: 2ms, rounds: 2 }
  # Tokens go to their experts in groups of four servers. Most of them change rails, and so cross a spine.
  - { name: experts, pattern: all-to-all, hosts: h1-h256, group: 32, sizes: 4MB, compute: 500us, rounds: 8 }
  - name: chat
    pattern: inference
    prefill: h257-h384
    decode: h385-h512
    tensor_parallel: 4
    requests: 100
    request_rate: 25000
    prompt_tokens: 200
    output_tokens: 20
    prefill_rate: 1200000
    token_time: 100us
