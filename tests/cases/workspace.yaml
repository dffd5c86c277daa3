# The workspace that every case starts from. Prices are dollars per million tokens.
name: acme
keys:
  - {name: app, team: support}
  - {name: batch, team: data}
providers:
  - {name: north, kind: openai, api_key_env: NORTH_KEY}
  - {name: south, kind: anthropic, api_key_env: SOUTH_KEY}
  - {name: onprem, kind: openai-compatible, base_url: "http://127.0.0.1:8000/v1"}
models:
  - name: house
    provider: onprem
    maker: acme
    tier: simple
    context_window: 8000
    capabilities: [streaming]
    usd_per_mtok: {input: 0.05, output: 0.1}
  - &north
    name: north-small
    provider: north
    maker: north
    tier: simple
    context_window: 200000
    max_output_tokens: 32000
    capabilities: [tools, json_mode, streaming]
    usd_per_mtok: {input: 0.1, output: 0.5}
  - {<<: *north, name: north-mid, tier: medium, usd_per_mtok: {input: 2, output: 8, cache_read: 0.2}}
  - {<<: *north, name: north-large, tier: complex, usd_per_mtok: {input: 4, output: 20, cache_read: 0.4}}
  - &south
    name: south-mid
    provider: south
    maker: south
    tier: medium
    context_window: 200000
    max_output_tokens: 32000
    capabilities: [vision, tools, json_mode, streaming]
    usd_per_mtok: {input: 3, output: 15, cache_read: 0.3}
  - {<<: *south, name: south-large, tier: complex, usd_per_mtok: {input: 5, output: 25, cache_read: 0.5}}
flagship: south-large
classifier: {model: rules}
