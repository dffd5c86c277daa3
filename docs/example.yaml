# Every setting, with a use for it. A workspace needs only name, keys, providers and models.
platform:                         # the operator's credentials, for discovery to search on
  providers:
    - {name: gemini, kind: gemini, api_key_env: PLATFORM_GEMINI_KEY}
  discovery_credit_usd: 5         # granted to each agent
  workspace_credit_cap_usd: 50    # granted to one workspace's agents together

workspaces:
  - name: shop
    keys:
      - {name: checkout, secret_env: CHECKOUT_KEY, team: payments, requests_per_minute: 6000}
      - {name: console, secret_env: CONSOLE_KEY, role: workspace_admin}
      - name: old-helpdesk        # names its model, and cannot be changed
        secret_env: HELPDESK_KEY
        agent: helpdesk
        model_map: {"gpt-*": auto}
        rollout_percent: 10

    providers:
      - {name: openai, kind: openai, api_key_env: OPENAI_API_KEY}
      - {name: anthropic, kind: anthropic, api_key_env: ANTHROPIC_API_KEY}
      - {name: local, kind: openai-compatible, base_url: "http://127.0.0.1:8000/v1"}

    models:                       # the catalogue fills in omitted settings
      - {name: gpt-6-luna, provider: openai}
      - {name: gpt-6.3-astra, provider: openai}
      - {name: claude-sonnet-5-6, provider: anthropic}
      - {name: claude-opus-5-6, provider: anthropic}
      - name: small-local
        provider: local
        upstream_id: shop/small-instruct
        tier: simple
        context_window: 32000
        max_output_tokens: 4000
        capabilities: [tools, json_mode, streaming]
        usd_per_mtok: {input: 0.04, output: 0.08}

    flagship: claude-opus-5-6
    baseline: claude-opus-5-6
    focus: balanced
    weights: {cost: 0.5, latency: 0.1, quality: 0.4}
    thinking: auto
    step_downgrade: true
    store_text: false
    classifier: {model: gpt-6-luna, timeout_ms: 1500}
    quality_gate: {enabled: true, daily_budget_usd: 5, max_score_loss: 0.03}
    discovery: {rounds: 3, confirm: true, platform: true}

    aliases:
      drafting: {cheap: [small-local], standard: [claude-sonnet-5-6], premium: [claude-opus-5-6]}

    policies:
      - {name: payments-stay-here, when: {team: payments, task_type: extraction}, allow_providers: [local]}
      - {name: reuse-translations, when: {task_type: translation}, prefer: cost, cache: {ttl_seconds: 86400}}
      - {name: no-call-above-a-dollar, max_cost_usd: 1}

    budgets:
      - {name: whole-shop, limit_usd: 2000, period: month}
      - {name: runaway-jobs, scope: run, limit_usd: 5}

    agents:
      - {name: returns-desk, discovery: true}
