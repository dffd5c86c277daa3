# The demo's configuration. Every provider and model here is simulated, and $PROVIDER is a server on loopback.
platform:
  providers:
    - {name: simulated-east, kind: openai-compatible, base_url: "$PROVIDER/east/v1"}
  models:
    - name: sim-guest
      provider: simulated-east
      maker: east
      tier: medium
      usd_per_mtok: {input: 0.6, output: 2.4}
      context_window: 128000
      max_output_tokens: 8192
      capabilities: [tools, json_mode, streaming]

workspaces:
  - name: demo
    keys:
      - {name: console, secret_env: DEMO_KEY_CONSOLE, role: operator, team: platform}
      - {name: helpdesk, secret_env: DEMO_KEY_HELPDESK, team: support, agent: support-bot}
      - {name: notebook, secret_env: DEMO_KEY_NOTEBOOK, team: research, agent: research-bot, requests_per_minute: 600}
      - name: legacy-digest
        secret_env: DEMO_KEY_LEGACY
        team: finance
        agent: digest-bot
        model_map: {sim-flagship: auto}
        rollout_percent: 50

    providers:
      - {name: simulated-north, kind: openai-compatible, base_url: "$PROVIDER/north/v1"}
      - {name: simulated-south, kind: openai-compatible, base_url: "$PROVIDER/south/v1"}

    models:
      - name: sim-nano
        provider: simulated-north
        maker: north
        tier: simple
        usd_per_mtok: {input: 0.1, output: 0.4}
        context_window: 32000
        max_output_tokens: 8192
        capabilities: [json_mode, streaming]
      - name: sim-mini
        provider: simulated-south
        maker: south
        tier: simple
        usd_per_mtok: {input: 0.3, output: 1.2}
        context_window: 128000
        max_output_tokens: 8192
        capabilities: [tools, json_mode, streaming]
      - name: sim-mid
        provider: simulated-south
        maker: south
        tier: medium
        usd_per_mtok: {input: 1.5, output: 6}
        context_window: 200000
        max_output_tokens: 8192
        capabilities: [vision, tools, json_mode, streaming]
      - name: sim-flagship
        provider: simulated-north
        maker: north
        tier: complex
        usd_per_mtok: {input: 5, output: 25}
        context_window: 200000
        max_output_tokens: 8192
        capabilities: [vision, tools, json_mode, streaming]

    flagship: sim-flagship
    thinking: auto
    store_text: true
    classifier: {model: sim-nano}
    discovery: {platform: true}

    policies:
      - {name: cheap-summaries, when: {task_type: summarization}, prefer: cost, cache: {ttl_seconds: 3600}}
      - {name: no-code-in-finance, when: {team: finance, task_type: code}, block: true}
      - {name: per-call-ceiling, max_cost_usd: 2}

    budgets:
      - {name: research-month, scope: team, subject: research, limit_usd: 50, period: month}

    agents:
      - {name: support-bot, discovery: true}
